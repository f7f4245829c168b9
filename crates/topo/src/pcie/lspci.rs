//! The adapters in the output of `lspci -vv`.

use softib_wire::{Rate, Speed, Width};

use super::Slot;
use crate::file::Text;
use crate::text::{printable, quoted};
use crate::{FileError, Input, Limits, Problem};

/// `lspci -vvxxxx` gives a function up to 400 lines and 20 KB, and a large machine has some thousands.
const LIMITS: Limits = Limits { bytes: 128 << 20, lines: 2_000_000, line_bytes: 64 << 10 };
/// The number of function addresses in one PCI domain.
const MAX_FUNCTIONS: usize = 65_536;

/// The fastest link of each model. The first match wins, so a name comes before any prefix of it.
const MODELS: [(&str, Speed); 14] = [
    ("connectx-8", Speed::Xdr),
    ("connectx-7", Speed::Ndr),
    ("connectx-6", Speed::Hdr),
    ("connectx-5", Speed::Edr),
    ("connectx-4", Speed::Edr),
    ("connectx-3", Speed::Fdr),
    ("connect-ib", Speed::Fdr),
    ("connectx-2", Speed::Qdr),
    ("bluefield-3", Speed::Ndr),
    ("bluefield-2", Speed::Hdr),
    ("iba7322", Speed::Qdr),
    ("iba7220", Speed::Ddr),
    ("infinihost iii", Speed::Ddr),
    ("infinihost", Speed::Sdr),
];

/// One function of an adapter. What is unknown is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Adapter {
    /// The PCI address, or a device's name. This and `model` are safe to print.
    pub name: String,
    pub model: String,
    pub link: Option<Rate>,
    /// The PCIe link as it trained.
    pub slot: Option<Slot>,
    /// The best PCIe link that the adapter can make.
    pub capable: Option<Slot>,
    /// The best PCIe link that the port above it can make.
    pub upstream: Option<Slot>,
    pub max_payload: Option<u32>,
}

#[derive(Default)]
struct Function {
    adapter: Adapter,
    is_adapter: bool,
    /// For a bridge, the domain and bus behind it.
    leads_to: Option<String>,
}

/// Reads the adapters in the output of `lspci -vv`. Virtual functions are left out, since they have no link of their
/// own.
pub fn read_lspci(input: Input) -> Result<Vec<Adapter>, FileError> {
    let (text, mut functions) = (Text::read(input.without_host_prefixes(), LIMITS)?, Vec::<Function>::new());
    if let Some((number, _)) = text.lines().filter(|(_, line)| address(line).is_some()).nth(MAX_FUNCTIONS) {
        return Err(Problem::TooManyFunctions(MAX_FUNCTIONS).at(number));
    }
    for (_, line) in text.lines() {
        match (heading(line), functions.last_mut()) {
            (Some(function), _) => functions.push(function),
            (None, Some(function)) => function.take(&line.to_ascii_lowercase()),
            (None, None) => {}
        }
    }
    if functions.is_empty() {
        let (number, line) = text.lines().next().ok_or(Problem::NoDevices("nothing".to_owned()))?;
        return Err(if text.line_with_zero().is_some() {
            Problem::Binary
        } else {
            Problem::NoDevices(quoted(line))
        }
        .at(number));
    }

    let bridges = functions.iter().filter_map(|it| Some((it.leads_to.as_deref()?, it.adapter.capable?)));
    let bridges: std::collections::HashMap<_, _> = bridges.collect();
    let adapters =
        functions.iter().filter(|function| function.is_adapter).map(|Function { adapter, .. }| {
            let bus = adapter.name.rsplit_once(':').map(|(bus, _)| bus);
            Adapter { upstream: bus.and_then(|bus| bridges.get(bus).copied()), ..adapter.clone() }
        });
    Ok(adapters.collect())
}

/// The address that starts a function's first line, and the rest of that line.
fn address(line: &str) -> Option<(&str, &str)> {
    let (address, rest) = line.split_once(char::is_whitespace)?;
    let (bus, function) = address.rsplit_once('.')?;
    let is_address = bus.contains(':') && bus.bytes().all(|it| it.is_ascii_hexdigit() || it == b':');
    (is_address && matches!(function.as_bytes(), [b'0'..=b'7'])).then_some((address, rest))
}

/// Parses a function's first line: `41:00.0 Infiniband controller: Mellanox Technologies MT28908 Family [ConnectX-6]`.
fn heading(line: &str) -> Option<Function> {
    let (address, rest) = address(line)?;
    let lower = rest.to_ascii_lowercase();
    let (class, model) = lower.split_once(':').unwrap_or((&lower, ""));
    let is_port = ["ethernet", "network"].iter().any(|it| class.contains(it)) && model.contains("mellanox");
    let is_adapter = (class.contains("infiniband") || class.contains("0207") || is_port)
        && !model.contains("virtual function");
    // The Lx models carry only Ethernet, at rates of their own.
    let speed = MODELS.iter().find(|(name, _)| model.contains(name) && !model.contains(" lx")).map(|it| it.1);
    let named = model.split(|c: char| !c.is_ascii_alphanumeric()).find_map(Speed::from_name);
    let adapter = Adapter {
        name: address.to_ascii_lowercase(),
        model: printable(rest.split_once(':').map_or(rest, |(_, model)| model).trim()),
        link: named.or(speed).map(|speed| Rate { width: Width::X4, speed }),
        ..Adapter::default()
    };
    Some(Function { adapter, is_adapter, leads_to: None })
}

impl Function {
    /// Takes in one line of the function's details, which must be in lower case.
    fn take(&mut self, line: &str) {
        let after = |key: &str| line.split_once(key).map(|(_, rest)| rest.trim_start());
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        let slot = || {
            Slot::from_speed(after("speed")?, number(after("width")?.strip_prefix('x')?)?.try_into().ok()?)
        };
        let adapter = &mut self.adapter;
        match line.split(':').next().unwrap_or(line).trim_end() {
            "lnkcap" => adapter.capable = slot(),
            "lnksta" => adapter.slot = slot(),
            "bus" => {
                let domain =
                    adapter.name.rsplitn(3, ':').nth(2).map_or(String::new(), |domain| format!("{domain}:"));
                self.leads_to = after("secondary=").and_then(|rest| rest.get(..2)).map(|bus| domain + bus);
            }
            // One chip is sold at several rates, and the card's own data says which.
            "product name" => {
                let mut words = line
                    .split(|c: char| !c.is_ascii_alphanumeric())
                    .filter(|it| it.starts_with(char::is_alphabetic));
                adapter.link = words.find_map(Rate::from_name).or(adapter.link);
            }
            // The payload size in use is on the line with MaxReadReq. The other MaxPayload is the device's limit.
            _ if line.contains("maxreadreq") => {
                let size = after("maxpayload").and_then(number);
                adapter.max_payload =
                    size.filter(|size| size.is_power_of_two() && (128..=4096).contains(size));
            }
            _ => {}
        }
    }
}
