//! The meaning of ibdiagnet's fields, whichever file they are in.

use softib_wire::PortCounter;

use crate::file::line::integer;
use crate::health::{BitErrorRates, Counts, Firmware, Module, NodeHealth};
use crate::text::printable;

/// The most characters kept of a label, a serial number or another text.
const MAX_CHARS: usize = 200;
/// A lane with less light than this is not in use, or was read while its link was down.
const DARK_DBM: f64 = -30.0;

/// A table's row, or a block of lines. Names are in the form of [`key`].
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub names: &'a [String],
    pub values: &'a [&'a str],
}

/// A field's name with only its letters and digits, in lower case.
pub(super) fn key(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// The counter that a key names, in its narrow or its extended form.
pub(super) fn counter(key: &str) -> Option<PortCounter> {
    PortCounter::from_name(key.strip_suffix("extended").or(key.strip_suffix("ext")).unwrap_or(key))
}

/// Text from the file, ready to print, unless it stands for nothing.
pub(super) fn text(value: &str) -> Option<String> {
    let value = value.trim().trim_matches('"').trim();
    let is_blank = ["", "NA", "N/A"].iter().any(|blank| value.eq_ignore_ascii_case(blank));
    (!is_blank).then(|| printable(&String::from_iter(value.chars().take(MAX_CHARS))))
}

impl<'a> Fields<'a> {
    fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.names.iter().map(|name| &name[..]).zip(self.values.iter().map(|value| value.trim()))
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn number<T: TryFrom<u64>>(self, name: &str) -> Option<T> {
        integer(self.get(name)?)?.try_into().ok()
    }

    pub fn text(self, name: &str) -> Option<String> {
        text(self.get(name)?)
    }

    /// `counters` has the [`counter`] of each name. The result is `None` if none of them could be read.
    pub fn counts(self, counters: &[Option<PortCounter>]) -> Option<Counts> {
        let values = counters.iter().zip(self.iter()).filter_map(|(counter, (_, value))| {
            // ibdiagnet writes -1 or -2, at times unsigned, for what it could not read. Some firmware does the like.
            Some(((*counter)?, integer(value).filter(|&value| value < 1 << 63)?))
        });
        let mut values = values.peekable();
        values.peek().is_some().then(|| values.collect())
    }

    /// Takes in the fields of Mellanox's GeneralInfo.
    pub fn describe(self, node: &mut NodeHealth) {
        let in_parts =
            |start| ["major", "minor", "subminor"].map(|part| self.number(&format!("{start}{part}")));
        let dotted = |start| {
            let mut parts = self.get(&format!("{start}version")).unwrap_or_default().split('.');
            [(); 3].map(|()| parts.next()?.parse().ok())
        };
        // The short version is all zeros where a number has outgrown its byte.
        let versions = ["fwinfoextended", "fwinfo"].into_iter().flat_map(|it| [in_parts(it), dotted(it)]);
        let mut versions = versions.filter_map(|[major, minor, patch]| Some([major?, minor?, patch?]));
        node.firmware = versions.find(|parts| *parts != [0; 3]).map(Firmware).or(node.firmware);
        node.board = self.text("fwinfopsid").filter(|it| it != "UNKNOWN").or(node.board.take());
        node.uptime_seconds = self.number("hwinfouptime").filter(|&it| it != 0).or(node.uptime_seconds);
    }

    pub fn bit_error_rates(self) -> Option<BitErrorRates> {
        let rate = |name| self.get(name)?.parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
        rates(["rawber", "effectiveber", "symbolber"].map(rate))
    }

    /// The physical layer's statistics have numbered columns, with a coefficient and an exponent for each rate.
    pub fn numbered_bit_error_rates(self) -> Option<BitErrorRates> {
        let rate = |(coefficient, exponent)| {
            let coefficient = self.number::<u8>(coefficient).filter(|&it| it <= 15)?;
            let exponent = self.number::<u8>(exponent).filter(|&it| it >= 3)?;
            format!("{coefficient}e-{exponent}").parse().ok()
        };
        self.get("field17")?;
        rates([("field12", "field13"), ("field14", "field15"), ("field16", "field17")].map(rate))
    }

    /// `None` for an empty cage.
    pub fn module(self) -> Option<Module> {
        // A copper cable has no sensors. It shows 0 degrees, and any bytes at all as its alarms.
        let celsius = |name| leading_number(self.get(name)?).filter(|it| *it != 0.0 && it.abs() < 128.0);
        let limits = ["warntemperaturehighthresh", "alarmtemperaturehighthresh"].map(celsius);
        let is_lane = |name: &str| name.len() == 8 && name.starts_with("rx") && name.ends_with("power");
        let lanes = self.iter().filter(|(name, _)| is_lane(name)).filter_map(|(_, value)| dbm(value));
        let mut module = Module {
            vendor: self.text("vendor"),
            part: self.text("pn"),
            serial: self.text("sn"),
            celsius: celsius("temperature"),
            celsius_limit: limits.into_iter().flatten().filter(|&it| it >= 40.0).reduce(f64::min),
            received_dbm: lanes.filter(|&dbm| dbm > DARK_DBM).collect(),
            least_dbm: self.get("rxpowerlowthresh").and_then(threshold_dbm),
            alarms: Vec::new(),
        };
        if module.celsius.is_some() {
            let is_set = |(name, value): &(&str, &str)| {
                name.contains("alarm")
                    && !name.ends_with("thresh")
                    && integer(value).is_some_and(|it| it != 0)
            };
            module.alarms.extend(self.iter().filter(is_set).filter_map(|(name, _)| alarm(name)));
            module.alarms.sort_unstable();
            module.alarms.dedup();
        }
        (module != Module::default()).then_some(module)
    }
}

fn rates([raw, effective, symbol]: [Option<f64>; 3]) -> Option<BitErrorRates> {
    Some(BitErrorRates { raw, effective, symbol }).filter(|rates| *rates != BitErrorRates::default())
}

/// What an alarm's field is about. Those of the transmitter are left out, since they latch whenever it is turned off.
fn alarm(name: &str) -> Option<&'static str> {
    let subjects = [("temperature", "temperature"), ("voltage", "supply voltage"), ("rx", "received light")];
    subjects.into_iter().find(|(part, _)| name.contains(part)).map(|(_, subject)| subject)
}

fn leading_number(value: &str) -> Option<f64> {
    let value = value.trim().trim_start_matches('"');
    let end = value.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(value.len());
    value[..end].parse().ok()
}

/// Some versions print a negative number of dBm as 16 bits with no sign.
fn signed(number: f64) -> f64 {
    if (32_768.0..65_536.0).contains(&number) { number - 65_536.0 } else { number }
}

/// Reads `0.851 mW, -0.701 dBm`. With no unit, only a negative number is surely in dBm.
fn dbm(value: &str) -> Option<f64> {
    let value = value.to_ascii_lowercase();
    let in_unit = |unit| value.split(',').find(|part| part.contains(unit)).and_then(leading_number);
    match (in_unit("mw"), in_unit("dbm")) {
        (Some(..=0.0), _) => None,
        (_, Some(dbm)) => Some(signed(dbm)),
        (Some(milliwatts), None) => Some(10.0 * milliwatts.log10()),
        (None, None) => leading_number(&value).map(signed).filter(|&it| it < 0.0),
    }
}

/// A lower threshold with no unit is negative if it is in dBm, and in the tens or hundreds if in microwatts.
fn threshold_dbm(value: &str) -> Option<f64> {
    let microwatts = || leading_number(value).filter(|it| (20.0..1000.0).contains(it));
    dbm(value).or_else(|| Some(10.0 * (microwatts()? / 1000.0).log10()))
}
