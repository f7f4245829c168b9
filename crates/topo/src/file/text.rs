//! A file as numbered lines, without what editors and terminals add.

use std::borrow::Cow;

use super::{FileError, Problem};
use crate::input::{Input, InputError, Limits, growth, unreadable};
use crate::text::quoted;

/// How much decoding may add to a file. A byte that is not UTF-8 becomes three, so only a binary file adds more.
const MAX_ADDED_BYTES: usize = 16 << 20;

/// A file's text, decoded as UTF-8 and without terminal codes.
pub struct Text {
    /// Trailing white space is removed.
    text: String,
    /// Whether the last line that is not blank lacks its newline.
    pub unterminated: bool,
}

impl Text {
    pub fn read(input: Input, limits: Limits) -> Result<Self, InputError> {
        let (mut text, mut read) = (String::new(), 0);
        input.read_blocks(limits, |block| {
            // The strict conversion is several times quicker.
            let plain = str::from_utf8(block).map_or_else(|_| String::from_utf8_lossy(block), Into::into);
            let plain = without_terminal_codes(plain);
            text.try_reserve_exact(growth(text.len(), text.capacity(), plain.len())).map_err(unreadable)?;
            text.push_str(&plain);
            read += block.len();
            if text.len() > read + MAX_ADDED_BYTES { Err(InputError::NotText) } else { Ok(()) }
        })?;
        let end = text.trim_end().len();
        let unterminated = !text[end..].contains(['\n', '\r']);
        text.truncate(end);
        text.shrink_to_fit();
        Ok(Self { text, unterminated })
    }

    /// The lines that are not blank, with no space at either end. Numbers count from 1.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> + Clone {
        Lines { rest: &self.text, number: 1 }
    }

    /// The text from one of [`lines`](Self::lines) on, with the spaces and tabs that began that line.
    pub(super) fn starting_with(&self, line: &str) -> &str {
        let above = &self.text[..line.as_ptr().addr() - self.text.as_ptr().addr()];
        &self.text[above.trim_end_matches([' ', '\t']).len()..]
    }

    /// The first line with a zero byte, such as binary files have.
    pub fn line_with_zero(&self) -> Option<usize> {
        let bytes = self.text.as_bytes();
        memchr::memchr(0, bytes).map(|at| 1 + memchr::memchr_iter(b'\n', &bytes[..at]).count())
    }

    /// Whether `line`, which is one of [`lines`](Self::lines), may have lost its end to a cut.
    pub fn may_be_cut(&self, line: &str) -> bool {
        self.unterminated && line.as_bytes().as_ptr_range().end == self.text.as_bytes().as_ptr_range().end
    }

    /// The error for a line that lacks something.
    pub fn malformed(&self, number: usize, line: &str, expected: &'static str) -> FileError {
        match self.may_be_cut(line) {
            true => cut_in(line).at(number),
            false => Problem::Malformed { expected, text: quoted(line) }.at(number),
        }
    }
}

/// An iterator over numbered lines. It is quicker than `str::lines` and a split, which matters because readers count
/// millions of lines before they parse any.
#[derive(Clone)]
struct Lines<'a> {
    rest: &'a str,
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let (bytes, number) = (self.rest.as_bytes(), self.number);
            let end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            let mut line = self.rest[..end].trim_ascii();
            self.number += usize::from(bytes.get(end) == Some(&b'\n'));
            self.rest = self.rest.get(end + 1..).unwrap_or_default();
            if !matches!(line.as_bytes(), [b'!'..=b'~', .., b'!'..=b'~']) {
                line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            }
            if !line.is_empty() {
                return Some((number, line));
            }
        }
        None
    }
}

pub(super) fn cut_in(line: &str) -> Problem {
    Problem::CutShort(format!("it ends in the middle of {}", quoted(line)))
}

/// Drops the colour and cursor codes that a terminal's log holds, such as `ESC [ 0 m`.
fn without_terminal_codes(text: Cow<'_, str>) -> Cow<'_, str> {
    let Some(first) = memchr::memmem::find(text.as_bytes(), b"\x1b[") else { return text };
    let (plain, coded) = (&text[..first], &text[first + 2..]);
    let after_codes = coded.split("\x1b[").map(|piece| {
        let rest = piece.trim_start_matches(|c| ('0'..='?').contains(&c));
        rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest)
    });
    std::iter::once(plain).chain(after_codes).collect()
}
