//! A table with a row for each cable: softib's own export, UFM's NDT, or either as a spreadsheet saves it.
//!
//! ```text
//! from,from_port,from_guid,to,to_port,to_guid,rate
//! #StartDevice,StartPort,EndDevice,EndPort,LinkType
//! ```
//!
//! Columns are found by name, and others are ignored. The heading also shows the separator.

use csv::{ReaderBuilder, StringRecord};

use super::{Plan, PlannedRate, Socket, cells};
use crate::file::text::{Text, cut_in};
use crate::file::warnings::{Kind, Warnings};
use crate::file::{FileError, Problem};
use crate::text::quoted;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How the names of each end's columns begin, and how they go on for its node, port and GUID.
const SIDES: [&[&str]; 2] =
    [&["from", "start", "source", "src"], &["to", "end", "destination", "dest", "dst"]];
const FIELDS: [&[&str]; 3] = [&["", "device", "node", "name"], &["port"], &["guid"]];
/// The columns that a plan must have, as messages name them.
const NEEDED: [[&str; 2]; 2] =
    [["from or StartDevice", "from_port or StartPort"], ["to or EndDevice", "to_port or EndPort"]];

#[derive(Default)]
struct Columns {
    /// For each end, as in [`FIELDS`].
    ends: [[Option<usize>; 3]; 2],
    rate: Option<usize>,
    /// UFM's column, which holds any text.
    speed: Option<usize>,
    repeated: Option<String>,
}

/// Whether this line names a plan's columns, or all but one of them.
pub(in crate::file) fn is_heading(line: &str) -> bool {
    separator(line).is_some()
}

fn separator(line: &str) -> Option<u8> {
    let may_be = || line.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"port"));
    let fits = |&separator: &u8| {
        line.as_bytes().contains(&separator)
            && may_be()
            && Columns::of(line.split(char::from(separator))).are_enough()
    };
    SEPARATORS.into_iter().find(fits)
}

pub(super) fn read(text: &Text, warnings: &mut Warnings) -> Result<Plan, FileError> {
    let mut found = text.lines().filter_map(|(number, line)| Some((number, line, separator(line)?)));
    let (first, heading, separator) = found.next().ok_or(Problem::EmptyPlan)?;
    let is_filled = |line: &str| line.contains(char::is_alphanumeric) && !line.starts_with('#');
    for (number, line) in text.lines().take_while(|it| it.0 < first).filter(|it| is_filled(it.1)) {
        warnings.add(Kind::IgnoredLine, number, || format!("ignored {}", quoted(line)));
    }

    let table = text.starting_with(heading);
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(table.as_bytes());
    let (mut plan, mut columns, mut record) = (Plan::default(), Columns::default(), StringRecord::new());
    let (mut next_line, mut done, mut lost_guid) = (first, 0, None);
    while reader.read_record(&mut record).expect("the text is UTF-8, and rows may have any length") {
        let end = reader.position().byte() as usize;
        let raw = table.get(std::mem::replace(&mut done, end)..end).unwrap_or_default();
        let blank = raw.len() - raw.trim_start_matches(['\r', '\n']).len();
        let (number, line) = (next_line + raw[..blank].matches('\n').count(), raw.trim());
        next_line += raw.matches('\n').count();
        let wrong = |expected, cell: &str| match text.may_be_cut(line) && record.len() < columns.count() {
            true => cut_in(line).at(number),
            false => Problem::InPlan { expected, text: quoted(if cell.is_empty() { line } else { cell }) }
                .at(number),
        };
        // An open quote would swallow the rows below it.
        if line.contains(['\n', '\r']) && line.matches('"').count() % 2 == 1 {
            return Err(wrong("a closing quote", ""));
        }

        // Files that were joined have a heading each.
        if is_heading(line) {
            columns = Columns::of(record.iter());
            columns.check().map_err(|problem| problem.at(number))?;
            continue;
        }
        let cell =
            |column: Option<usize>| cells::text(column.and_then(|it| record.get(it)).unwrap_or_default());
        let ends = columns.ends.map(|end| end.map(cell));
        let filled = ends.map(|end| end.iter().filter(|cell| !cell.is_empty()).count());
        let is_comment = line.starts_with('#') && !cells::is_error(ends[0][0]);
        // The last row has lost its trailing tabs.
        let is_whole = record.len() >= columns.count() || separator == b'\t' && !text.may_be_cut(line);
        let [name, port, _] = ends[0];
        // UFM gives a switch's ports for management no number.
        let is_port = cells::socket(name, port).is_ok() || port.eq_ignore_ascii_case("Port N/A");
        let is_free_port = filled[1] == 0 && is_whole && is_port;
        if is_free_port || filled == [0, 0] && !is_filled(line) || is_comment && filled[1] == 0 {
            continue;
        } else if is_comment || ends.iter().all(|[_, port, _]| port.is_empty()) && filled[0] * filled[1] == 0
        {
            warnings.add(Kind::IgnoredLine, number, || format!("ignored {}", quoted(line)));
            continue;
        }

        let mut socket = |[name, port, guid]: [&str; 3]| {
            let socket = cells::socket(name, port).map_err(|(expected, cell)| wrong(expected, cell))?;
            let stated = cells::guid(guid);
            if stated.is_none() && !guid.is_empty() {
                lost_guid.get_or_insert_with(|| wrong(cells::GUID, guid));
                let text = || {
                    format!(
                        "ignored {}, which is no GUID, or one that a spreadsheet has rounded",
                        quoted(guid)
                    )
                };
                warnings.add(Kind::NoGuid, number, text);
            }
            match stated.is_none() && socket.name.is_empty() {
                true => Err(wrong("a node's name or GUID at each end", "")),
                false => Ok(Socket { guid: stated, ..socket }),
            }
        };
        let sockets = [socket(ends[0])?, socket(ends[1])?];
        let rate = match [columns.rate, columns.speed].map(cell) {
            ["", ""] => PlannedRate::NONE,
            ["", speed] => cells::rate(speed).unwrap_or_else(|| {
                warnings.add(Kind::IgnoredLine, number, || format!("ignored the speed {}", quoted(speed)));
                PlannedRate::NONE
            }),
            [rate, _] => {
                cells::rate(rate).ok_or_else(|| match text.may_be_cut(line) && line.ends_with(rate) {
                    true => cut_in(line).at(number),
                    false => wrong("a rate like 4xNDR, NDR200 or 400G", rate),
                })?
            }
        };
        plan.add(number, sockets, rate)?;
    }
    // Nodes that share a name have become one if their GUIDs were lost.
    match lost_guid {
        Some(error) if plan.distinct_cables(&mut Warnings::default()).is_err() => Err(error),
        _ => Ok(plan),
    }
}

impl Columns {
    fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut columns = Self::default();
        for (index, written) in names.enumerate() {
            let name: String = written.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
            let name = name.to_ascii_lowercase();
            let column = match name.strip_prefix("fields").unwrap_or(&name) {
                "rate" => Some(&mut columns.rate),
                "speed" => Some(&mut columns.speed),
                name => SIDES.iter().zip(&mut columns.ends).find_map(|(starts, end)| {
                    let mut rests = starts.iter().filter_map(|start| name.strip_prefix(start));
                    Some(&mut end[rests.find_map(|rest| FIELDS.iter().position(|it| it.contains(&rest)))?])
                }),
            };
            if column.is_some_and(|column| column.replace(index).is_some()) {
                columns.repeated = Some(quoted(written));
            }
        }
        columns
    }

    fn missing(&self) -> impl Iterator<Item = &'static str> {
        let columns = self.ends.into_iter().zip(NEEDED).flat_map(|(end, names)| end.into_iter().zip(names));
        columns.filter_map(|(column, name)| column.is_none().then_some(name))
    }

    fn are_enough(&self) -> bool {
        self.missing().count() <= 1
    }

    fn check(&self) -> Result<(), Problem> {
        match (self.missing().next(), &self.repeated) {
            (Some(column), _) => Err(Problem::NoPlanColumn(column)),
            (_, Some(name)) => Err(Problem::RepeatedColumn(name.clone())),
            _ => Ok(()),
        }
    }

    /// How many cells reach the last port's.
    fn count(&self) -> usize {
        self.ends.iter().filter_map(|[_, port, _]| *port).max().map_or(0, |last| last + 1)
    }
}
