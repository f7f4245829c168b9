//! What the cells of a plan's table mean, and what spreadsheets make of them.

use softib_wire::{Guid, Rate};

use super::{PlannedRate, Socket};
use crate::file::label::Label;
use crate::file::line::{self, Expected, Role};
use crate::hosts::is_known_device;
use crate::text::after;

pub(super) const GUID: Expected =
    "a GUID like 0x0002c90300000020, kept as text, to tell nodes of one name apart,";
const PORT: Expected = "a port like 7, Port 7, Port 1/4/1 or mlx5_0";
const DATE: Expected = "a port like Port 1/4/1, and not the date that a spreadsheet makes of 1/4/1,";
const FORMULA: Expected = "a node's name, and not a spreadsheet's error,";

/// A cell without its spaces, and without the apostrophe that keeps a spreadsheet from running it.
pub(super) fn text(cell: &str) -> &str {
    let plain = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    // To a CSV reader, quotes after a space are part of the cell.
    let inside =
        plain.strip_prefix('"').and_then(|it| it.strip_suffix('"')).filter(|_| !cell.starts_with('"'));
    let plain = inside.unwrap_or(plain);
    plain.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])).unwrap_or(plain)
}

pub(super) fn is_error(cell: &str) -> bool {
    ["#NAME?", "#REF!", "#VALUE!", "#N/A"].iter().any(|error| error.eq_ignore_ascii_case(cell))
}

/// A GUID of decimal digits alone may have been rounded, unless its leading zero shows that it was kept as text.
pub(super) fn guid(cell: &str) -> Option<Guid> {
    let cell = cell.trim_start_matches('\'').replace(':', "");
    let is_text = cell.len() == 16 && (cell.starts_with('0') || cell.parse::<u64>().is_err());
    line::guid(&cell).filter(|_| is_text || after("0x", &cell).is_some())
}

/// A rate by its name, in Gb/s, or as UFM has it, in Mb/s.
pub(super) fn rate(cell: &str) -> Option<PlannedRate> {
    if let Some(rate) = Rate::from_name(cell) {
        return Some(PlannedRate::Parts(rate.into()));
    }
    let lower = cell.replace(char::is_whitespace, "").to_ascii_lowercase();
    let number =
        ["g", "gb", "gb/s", "gbps"].iter().find_map(|unit| lower.strip_suffix(unit)).unwrap_or(&lower);
    // No rate is a thousand times another, so it does not matter which mark is the decimal one.
    let spellings = [number.replace(',', ""), number.replace('.', "").replace(',', ".")];
    let mut numbers = spellings.iter().filter_map(|number| number.parse::<f64>().ok());
    numbers.find_map(|number| {
        PlannedRate::of_mbps(number).filter(|_| number >= 1e4).or(PlannedRate::of_mbps(number * 1e3))
    })
}

/// An end of a cable. The error has the cell at fault.
pub(super) fn socket<'a>(name: &'a str, port: &'a str) -> Result<Socket, (Expected, &'a str)> {
    if is_error(name) {
        return Err((FORMULA, name));
    }
    let new = |name: String, role, label| Socket { name, guid: None, role, label, is_board: false };
    let adapter = |name, label| Some(new(name, Some(Role::Adapter), Label::parse(label)?));
    let numbered = || {
        let label = label(port)?;
        match strip_suffix(name, port).filter(|host| host.ends_with(' ') && after("IB ", port).is_some()) {
            // `Server 1 IB Port 2` at `IB Port 2` is a host's second adapter.
            Some(host) => adapter(format!("{host}HCA-{}", label.port(false)?), "1"),
            None => Some(new(name.to_owned(), label.is_adapters.then_some(Role::Adapter), label)),
        }
    };
    let on_board = || {
        let (blade, rest) = after("Blade", port)?.split_once('_')?;
        let (chip, port) = after("Port", rest)?.trim().split_once('/')?;
        let name = format!("{name}/L{:02}/U{}", blade.trim().parse::<u8>().ok()?, chip.parse::<u8>().ok()?);
        Some(Socket { is_board: true, ..new(name, Some(Role::Switch), Label::parse(port)?) })
    };
    // UFM gives a host's port as its adapter's description.
    let of_host = || {
        let own = after(name, port).filter(|rest| rest.starts_with(char::is_whitespace)).map(str::trim_start);
        let device = own.unwrap_or(port);
        let (device, label) = device.split_once(['/', ':']).unwrap_or((device, "1"));
        let is_device = !name.is_empty() && (own.is_some() || is_known_device(device));
        adapter(format!("{name} {device}"), after("P", label).unwrap_or(label)).filter(|_| is_device)
    };
    let expected = || if may_be_date(port) { DATE } else { PORT };
    numbered().or_else(on_board).or_else(of_host).ok_or_else(|| (expected(), port))
}

fn label(cell: &str) -> Option<Label> {
    let cell = cell.trim_start_matches('\'');
    // A switch's own command line calls its ports IB1/7 and IB1/4/1.
    if let Some(rest) = after("IB1/", cell) {
        return Label::parse(if rest.contains('/') { &cell[2..] } else { rest });
    }
    let number =
        ["IB Port", "Port", "P"].iter().find_map(|word| after(word, cell)).unwrap_or(cell).trim_start();
    let whole =
        number.split_once(['.', ',']).filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    Label::parse(whole.map_or(number, |(whole, _)| whole))
}

/// As in `01/04/2001`, `4-Jan`, `Jan-04`, or the count of days `36895`.
fn may_be_date(cell: &str) -> bool {
    let is_days = cell.len() == 5 && cell.bytes().all(|byte| byte.is_ascii_digit());
    let is_bare = cell.bytes().filter(u8::is_ascii_alphabetic).count() <= 3 && !cell.starts_with('-');
    is_days || is_bare && cell.contains(['/', '-', '.']) && cell.contains(|c: char| c.is_ascii_digit())
}

fn strip_suffix<'a>(text: &'a str, suffix: &str) -> Option<&'a str> {
    let (rest, end) = text.split_at_checked(text.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(rest)
}
