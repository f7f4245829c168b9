//! What the files have in common: lines with comments, C's numbers, and messages about them.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

/// Enough to name every port of the largest subnet in a dozen partitions.
pub const MAX_FILE_BYTES: usize = 16 << 20;
/// Enough to name every port of the largest subnet on one line.
pub const MAX_LINE_BYTES: usize = 2 << 20;

/// Why a file cannot be used, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("it is larger than {} MiB; is it the right file?", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("it is UTF-16, which OpenSM cannot read either; save it as UTF-8")]
    Utf16,
    #[error("it has none of OpenSM's options; `opensm -c FILE` writes a file of the right form")]
    NoOptions,
    #[error("line {line}: {problem}")]
    Line { line: usize, problem: String },
}

/// Something in a file that has no effect, or not the one that its writer may expect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub line: usize,
    pub text: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.text)
    }
}

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, FileError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(FileError::TooLarge);
    } else if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err(FileError::Utf16);
    }
    let text = String::from_utf8_lossy(bytes);
    if let Some((line, _)) = numbered(&text).find(|(_, line)| line.len() > MAX_LINE_BYTES) {
        let problem = format!("it is longer than {} MiB; is it the right file?", MAX_LINE_BYTES >> 20);
        return Err(FileError::Line { line, problem });
    }
    Ok(text)
}

/// The lines that are not empty, with their numbers.
fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// The lines that say anything, with their numbers and without their comments.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let contents =
        numbered(text).map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim()));
    contents.filter(|(_, content)| !content.is_empty())
}

/// Parses a number: hexadecimal after `0x`, else decimal. OpenSM reads `010` as eight, which few writers mean, so a
/// number that would differ in octal is refused.
pub(super) fn integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok().filter(|&value| value < 8 || !text.starts_with('0')),
    }
}

/// The value of the setting `name`, or what is wrong with it.
pub(super) fn number<T>(name: &str, text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: TryFrom<u64> + PartialOrd + fmt::Display,
{
    let value = integer(text).and_then(|value| T::try_from(value).ok());
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        let (least, most) = range.into_inner();
        format!(
            "{name} is {}; give a number from {least} to {most}, in decimal with no leading zero or in \
             hexadecimal after 0x",
            quoted(text)
        )
    })
}

/// Users' text for a message: of bounded length, and with nothing that a terminal acts on.
pub(super) fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 72;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
