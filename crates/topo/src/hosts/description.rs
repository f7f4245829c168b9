//! What an adapter's description says of its host and device.

use crate::text::after;

/// The longest name of a host (one DNS label) or a device (the kernel's limit).
pub(super) const MAX_NAME: usize = 63;

const DEFAULT_DEVICE: &str = "hca0";
/// How the names that drivers and udev give to devices begin.
const DEVICE_PREFIXES: [&str; 9] = ["hca", "mlx", "mthca", "qib", "ipath", "hfi", "ib", "roce", "rdma"];
/// Words of the descriptions that firmware gives until a driver has set one.
const VENDOR_WORDS: [&str; 9] = [
    "mellanox",
    "nvidia",
    "voltaire",
    "qlogic",
    "intel",
    "connectx",
    "infinihost",
    "bluefield",
    "infiniband",
];
/// What a machine calls itself before it has a name.
const PLACEHOLDERS: [&str; 3] = ["localhost", "(none)", "none"];

pub(super) struct Description<'a> {
    /// The words that name the host, as written.
    pub host: Option<String>,
    pub device: &'a str,
}

impl<'a> Description<'a> {
    pub fn read(text: &'a str) -> Self {
        let words: Vec<_> = text.split_whitespace().collect();
        let (host, device) = match (words.iter().rposition(|word| is_known_device(word)), &words[..]) {
            (Some(at @ 1..), _) => (&words[..at], words[at]),
            // `HCA-1` alone is a device, but `ib01` and ibsim's `Hca1` are hosts.
            (Some(0), [word]) if is_device_alone(word) => (&words[..0], *word),
            _ if is_vendor_default(&words) => (&words[..0], DEFAULT_DEVICE),
            (_, [_, word]) if could_be_device(word) => (&words[..1], *word),
            _ => (&words[..], DEFAULT_DEVICE),
        };
        Self { host: (!host.is_empty()).then(|| host.join(" ")).filter(|host| !is_placeholder(host)), device }
    }

    /// The host's words as a safe name, if they hold anything to make one of.
    pub fn host_name(&self) -> Option<String> {
        let mut name = respell(self.host.as_ref()?);
        if is_address(&name) {
            name.insert_str(0, "host-");
        }
        name.truncate(MAX_NAME);
        name.truncate(name.trim_end_matches(['-', '_', '.']).len());
        Some(name).filter(|name| !name.is_empty() && !is_placeholder(name))
    }
}

/// Keeps letters and digits, and between them a dot or a run of hyphens and underscores. Anything
/// else between them becomes a hyphen.
fn respell(text: &str) -> String {
    let mut name = String::new();
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric()) {
        let is_word = run[0].is_ascii_alphanumeric();
        if is_word || (!name.is_empty() && (run == b"." || run.iter().all(|byte| b"-_".contains(byte)))) {
            name.extend(run.iter().copied().map(char::from));
        } else if !name.is_empty() {
            name.push('-');
        }
    }
    name.truncate(name.trim_end_matches(['-', '_', '.']).len());
    name
}

/// Resolvers take `10.1.2.3`, `17` and `0x11` for addresses.
fn is_address(name: &str) -> bool {
    name.to_ascii_lowercase().split('.').all(|part| match part.strip_prefix("0x") {
        Some(hex) => hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => part.parse::<u32>().is_ok(),
    })
}

fn is_placeholder(host: &str) -> bool {
    let label = host.split('.').next().unwrap_or(host);
    PLACEHOLDERS.iter().any(|placeholder| label.eq_ignore_ascii_case(placeholder))
}

fn is_vendor_default(words: &[&str]) -> bool {
    let is_vendor = |word: &&str| {
        let stem = word.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
        VENDOR_WORDS.iter().any(|vendor| stem.eq_ignore_ascii_case(vendor))
    };
    words.len() > 1 && words.iter().any(is_vendor)
}

pub(super) fn is_safe_device(word: &str) -> bool {
    word.len() <= MAX_NAME
        && word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn could_be_device(word: &str) -> bool {
    is_safe_device(word) && word.contains(|c: char| c.is_ascii_digit() || c == '_')
}

pub(crate) fn is_known_device(word: &str) -> bool {
    could_be_device(word) && DEVICE_PREFIXES.iter().any(|prefix| after(prefix, word).is_some())
}

fn is_device_alone(word: &str) -> bool {
    let numbered = |prefix| after(prefix, word).is_some_and(|number| number.parse::<u8>().is_ok());
    ["hca-", "mlx4_", "mlx5_", "hfi1_", "mthca", "qib"].into_iter().any(numbered)
}
