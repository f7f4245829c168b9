//! Numbers as users write them. Each error says what to give.

pub fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| (least..=most).contains(number))
        .ok_or_else(|| format!("give a number from {least} to {most}"))
}

/// Parses a size: `4096`, `64K` or `1.5MiB`, which count in 1,024s, or `2MB`, which counts in thousands.
pub fn bytes(text: &str, most: u64) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let scale = |unit: &str| {
        let power = 1 + "kmgt".find(unit.get(..1)?)? as i32;
        let base = [("", 1024.0f64), ("ib", 1024.0), ("b", 1000.0)]
            .into_iter()
            .find(|(rest, _)| *rest == &unit[1..])?
            .1;
        Some(base.powi(power))
    };
    let scale = match &lower[digits.len()..] {
        "" | "b" => Some(1.0),
        unit => scale(unit),
    };
    let bytes = digits
        .trim()
        .parse::<f64>()
        .ok()
        .zip(scale)
        .filter(|&(count, scale)| scale > 1.0 || count.fract() == 0.0);
    let bytes = bytes
        .map(|(count, scale)| (count * scale).round())
        .filter(|bytes| (0.0..=most as f64).contains(bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or_else(|| format!("give a number of bytes up to {most}, such as 4096, 64K or 2MB"))
}

/// Parses a time, which is in microseconds unless it ends in `ns`, `us`, `ms` or `s`.
pub fn time(text: &str) -> Result<crate::Time, String> {
    let lower = text.to_ascii_lowercase();
    let units = [("ns", 1e3), ("us", 1e6), ("µs", 1e6), ("ms", 1e9), ("s", 1e12), ("", 1e6)];
    let picoseconds = units
        .into_iter()
        .find_map(|(unit, scale)| Some(lower.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    let picoseconds = picoseconds.filter(|time| (0.0..=crate::error::MAX_SECONDS * 1e12).contains(time));
    picoseconds
        .map(|time| time.round() as u64)
        .ok_or_else(|| "give a time such as 2.5, in microseconds, or 40ns or 3ms".to_owned())
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("give on or off".to_owned()),
    }
}
