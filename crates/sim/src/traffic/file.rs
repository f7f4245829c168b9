//! softib's traffic files: a line for each message, which may wait for those above it.
//!
//! ```text
//! softib-traffic 1
//! ask   node1 node9 64
//! reply node9 node1 1M after=ask delay=20us
//! ```

use std::collections::{BTreeSet, HashMap};

use softib_topo::{Count, End, Limits, MAX_LIDS, Text, natural_order, quoted};
use softib_wire::Sl;

use super::ranks::is_rank;
use super::{Builder, MAX_MESSAGE_BYTES, Milestone, Purpose, Ranks, Service, Workload, htsim};
use crate::SimError;
use crate::error::{MAX_DEPENDENCIES, MAX_MESSAGES};
use crate::model::units::{bytes, number, time};

/// The limits on a traffic file. They leave room for a comment or a blank line beside each message, and for a message
/// that waits for a million others.
pub const LIMITS: Limits = Limits { bytes: 512 << 20, lines: 2 * MAX_MESSAGES as u64, line_bytes: 16 << 20 };

pub(super) const HEADING: &str = "softib-traffic";
pub(super) const VERSION: u32 = 1;
/// A recording starts with its heading and its number of messages, so that a cut shows.
pub(super) const COUNT_KEY: &str = "messages=";

/// A heading is looked for only in this many lines at the top.
const MAX_TITLE_LINES: usize = 100_000;
const MILESTONES: [(&str, Milestone); 3] = [
    ("after", Milestone::Arrived),
    ("after-ack", Milestone::Acknowledged),
    ("after-start", Milestone::Started),
];

/// A line that is not blank or a comment, with its number.
pub(super) type Line<'a> = (usize, &'a str);

/// Reads softib's form or an htsim connection matrix, whichever it is.
pub fn read(text: &Text, ranks: &Ranks) -> Result<Workload, SimError> {
    if let Some(line) = text.line_with_zero() {
        let cause =
            "there is a zero byte, so the file is binary or compressed; unpack it, or save it as UTF-8 text"
                .to_owned();
        return Err(SimError::InFile { line, cause });
    }
    let (heading, lines) = from_heading(text);
    let workload = match heading {
        Some(heading) if is_matrix(heading.1) => {
            check_counts(lines.clone().filter(|(_, line)| !htsim::is_heading(line)))?;
            htsim::read([heading].into_iter().chain(lines), ranks)?
        }
        _ => own_form(heading, lines, ranks)?,
    };
    if workload.qps.is_empty() {
        Err(SimError::Invalid("the file has no message; a line is like `first node1 node2 1M`".to_owned()))
    } else {
        Ok(workload)
    }
}

/// Whether any end in a file is a rank's number, and not a host's name.
pub fn names_ranks(text: &Text) -> bool {
    let (heading, lines) = from_heading(text);
    heading.is_some_and(|(_, line)| is_matrix(line)) || ends(lines).any(is_rank)
}

/// The heading of either form, if there is one, and the lines below it. What stands above is a prompt or a title.
fn from_heading(text: &Text) -> (Option<Line<'_>>, impl Iterator<Item = Line<'_>> + Clone) {
    let lines = text.lines().filter_map(|(number, line)| match memchr::memchr(b'#', line.as_bytes()) {
        Some(0) => None,
        Some(comment) => Some((number, line[..comment].trim_end())),
        None => Some((number, line)),
    });
    let mut below = lines.clone();
    let is_heading = |(_, line): &Line| starts_with_word(line, HEADING) || is_matrix(line);
    let heading = below.by_ref().take(MAX_TITLE_LINES).find(is_heading);
    (heading, if heading.is_some() { below } else { lines })
}

fn is_matrix(heading: &str) -> bool {
    starts_with_word(heading, "nodes") && heading.split_whitespace().count() == 2
}

fn own_form<'a>(
    heading: Option<Line>,
    lines: impl Iterator<Item = Line<'a>> + Clone,
    ranks: &Ranks,
) -> Result<Workload, SimError> {
    let promised = heading
        .map(|(line, text)| promised_count(text).map_err(|cause| SimError::InFile { line, cause }))
        .transpose()?
        .flatten();
    Builder::for_count(promised.unwrap_or(0) as u64)?;
    let (found, line) = check_counts(lines.clone())?;
    if let Some(count) = promised.filter(|&count| found < count) {
        let cause =
            format!("the file is cut short: it has {found} of the {count} messages that its heading gives");
        return Err(SimError::InFile { line, cause });
    }
    let moved = moved_hosts(lines.clone(), ranks)?;
    let mut reader =
        Reader { ranks, moved, builder: Builder::default(), ids: HashMap::new(), ends: HashMap::new() };
    for (line, text) in lines {
        reader.take(text).map_err(|cause| SimError::InFile { line, cause })?;
    }
    Ok(reader.builder.finish(Purpose::Flows))
}

/// Whether a line's first word is `word`, in any letter case.
pub(super) fn starts_with_word(line: &str, word: &str) -> bool {
    line.split_at_checked(word.len()).is_some_and(|(first, rest)| {
        first.eq_ignore_ascii_case(word) && rest.chars().next().is_none_or(char::is_whitespace)
    })
}

/// Refuses too many messages or dependencies before any is parsed, which takes far longer than counting.
/// Returns the number of messages, and the last one's line.
fn check_counts<'a>(lines: impl Iterator<Item = Line<'a>> + Clone) -> Result<(usize, usize), SimError> {
    let too_many = |line, what, limit: usize| {
        let cause = format!("the file has more than the limit of {} {what}; send fewer", Count(limit as u64));
        Err(SimError::InFile { line, cause })
    };
    let (messages, last) =
        lines.clone().take(MAX_MESSAGES + 1).fold((0, 1), |(count, _), (line, _)| (count + 1, line));
    if messages > MAX_MESSAGES {
        return too_many(last, "messages", MAX_MESSAGES);
    }
    let mut dependencies = 0;
    for (line, text) in lines {
        dependencies += count_dependencies(text);
        if dependencies > MAX_DEPENDENCIES {
            return too_many(line, "dependencies", MAX_DEPENDENCIES);
        }
    }
    Ok((messages, last))
}

/// Counts a line's dependencies. Each comes after a comma, or after the `=` of a key in [`MILESTONES`].
fn count_dependencies(line: &str) -> usize {
    let bytes = line.as_bytes();
    let Some(first) = memchr::memchr(b'=', bytes) else { return 0 };
    let starts_list = |at: &usize| {
        let key = line[..*at].trim_end().as_bytes();
        MILESTONES.iter().any(|(name, _)| {
            key[key.len().saturating_sub(name.len())..].eq_ignore_ascii_case(name.as_bytes())
        })
    };
    let lists = memchr::memchr_iter(b'=', bytes).filter(starts_list).count();
    lists + memchr::memchr_iter(b',', &bytes[first..]).count()
}

fn promised_count(heading: &str) -> Result<Option<usize>, String> {
    let mut words = heading.split_whitespace().skip(1);
    match words.next().map(str::parse) {
        None | Some(Ok(VERSION)) => {
            Ok(words.find_map(|word| word.to_ascii_lowercase().strip_prefix(COUNT_KEY)?.parse().ok()))
        }
        Some(Ok(later @ 2..)) => Err(format!(
            "the file is in version {later} of the format, from a later softib; use that version"
        )),
        Some(_) => Err(format!("expected `{HEADING} {VERSION}`")),
    }
}

/// If the user listed hosts to run on, maps the file's hosts onto those, in order of name.
fn moved_hosts<'a>(
    lines: impl Iterator<Item = Line<'a>>,
    ranks: &Ranks,
) -> Result<Option<HashMap<String, usize>>, SimError> {
    let Some(listed) = &ranks.listed else { return Ok(None) };
    let mut names = BTreeSet::new();
    for word in ends(lines).filter(|word| !is_rank(word)) {
        names.insert(word.split('/').next().unwrap_or(word).to_ascii_lowercase());
        if names.len() > MAX_LIDS {
            return Err(SimError::Invalid(format!(
                "the file names more hosts than the {MAX_LIDS} of a subnet"
            )));
        }
    }
    if names.len() > listed.len() {
        return Err(SimError::Invalid(format!(
            "the file names {} hosts, and can be put on only {}",
            names.len(),
            listed.len()
        )));
    }
    let mut names = Vec::from_iter(names);
    names.sort_by(|a, b| natural_order(a, b));
    Ok(Some(names.into_iter().zip(listed.iter().copied()).collect()))
}

/// The FROM and TO of each message.
fn ends<'a>(lines: impl Iterator<Item = Line<'a>>) -> impl Iterator<Item = &'a str> {
    lines.filter(|(_, line)| !is_step(line)).flat_map(|(_, line)| line.split_whitespace().skip(1).take(2))
}

/// Whether a line is `NAME wait ...`, which sends nothing. A host may be called `wait` too.
fn is_step(line: &str) -> bool {
    let mut words = line.split_whitespace().skip(1);
    words.next().is_some_and(|word| word.eq_ignore_ascii_case("wait"))
        && words.next().is_none_or(|word| word.contains('='))
}

struct Reader<'a> {
    ranks: &'a Ranks<'a>,
    moved: Option<HashMap<String, usize>>,
    builder: Builder,
    /// The messages so far, by name in lower case.
    ids: HashMap<String, u32>,
    ends: HashMap<String, End>,
}

impl Reader<'_> {
    fn take(&mut self, line: &str) -> Result<(), String> {
        // People put spaces around `=` and after commas.
        let tidy = line
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .replace(" =", "=")
            .replace("= ", "=")
            .replace(", ", ",");
        let words: Vec<_> = tidy.split(' ').collect();
        let (plain, options) =
            words.split_at(words.iter().position(|word| word.contains('=')).unwrap_or(words.len()));
        let (mut service, mut times, mut waits) = (Service::default(), [0; 2], Vec::new());
        for option in options {
            let (key, value) = option
                .split_once('=')
                .ok_or_else(|| format!("expected KEY=VALUE in place of {}", quoted(option)))?;
            let (key, explain) = (key.to_ascii_lowercase(), |why| {
                format!("{} cannot be {}: {why}", quoted(key), quoted(value))
            });
            match (key.as_str(), MILESTONES.into_iter().find(|(name, _)| *name == key)) {
                (_, Some((_, milestone))) => {
                    for name in value.split(',') {
                        let id = self.ids.get(&name.to_ascii_lowercase());
                        waits.push((
                            milestone,
                            *id.ok_or_else(|| {
                                format!("no message above this line is named {}", quoted(name))
                            })?,
                        ));
                    }
                }
                ("at", _) => times[0] = time(value).map_err(explain)?,
                ("delay", _) => times[1] = time(value).map_err(explain)?,
                ("sl", _) => {
                    service.sl = value
                        .parse()
                        .ok()
                        .filter(|&sl| sl < 16)
                        .map(Sl::new)
                        .ok_or_else(|| explain("give 0 to 15".to_owned()))?
                }
                ("rate", _) => service.rate_gbps = Some(number(value, 0.001, 1e5).map_err(explain)?),
                _ => {
                    return Err(format!(
                        "there is no key {}; the keys are after, after-ack, after-start, at, delay, sl and rate",
                        quoted(&key)
                    ));
                }
            }
        }

        let (name, id) = match *plain {
            [name, word] if word.eq_ignore_ascii_case("wait") => (name, self.builder.step()),
            [name, from, to, size] => {
                let size = bytes(size, MAX_MESSAGE_BYTES)
                    .map_err(|why| format!("{} is no size: {why}", quoted(size)))?;
                let ends = [self.end(from)?, self.end(to)?];
                (name, self.builder.send(ends, size, service))
            }
            _ => {
                return Err(format!(
                    "expected NAME FROM TO BYTES, or NAME wait, and then any options, in {}",
                    quoted(line)
                ));
            }
        };
        if name.contains(',') || self.ids.insert(name.to_ascii_lowercase(), id).is_some() {
            return Err(format!(
                "{} cannot be this message's name: each has its own, with no comma",
                quoted(name)
            ));
        }
        self.builder.workload.names.push(name.to_owned());
        let message = self.builder.message(id);
        [message.start, message.delay] = times;
        waits.into_iter().for_each(|(milestone, of)| self.builder.wait(id, milestone, of));
        Ok(())
    }

    fn end(&mut self, word: &str) -> Result<End, String> {
        if let Some(&end) = self.ends.get(word) {
            return Ok(end);
        }
        let end = self.ranks.find_among(word, |name| {
            match self.moved.as_ref().and_then(|moved| moved.get(&name.to_ascii_lowercase())) {
                Some(&position) => Ok(position),
                None => self
                    .ranks
                    .host_position(name)
                    .map_err(|error| format!("{error}; --hosts puts the file's hosts on others")),
            }
        })?;
        self.ends.insert(word.to_owned(), end);
        Ok(end)
    }
}
