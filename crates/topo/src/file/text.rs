//! A file as numbered lines, without what editors and terminals add.

use std::borrow::Cow;

use super::{FileError, Problem};
use crate::text::quoted;

pub struct Text<'a> {
    text: Cow<'a, str>,
    /// Whether the last line that is not blank lacks its newline.
    pub unterminated: bool,
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let text = without_terminal_codes(String::from_utf8_lossy(bytes));
        Self { unterminated: !text[text.trim_end().len()..].contains(['\n', '\r']), text }
    }

    /// The lines that are not blank, with no space at either end. Numbers count from 1.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> + Clone {
        let is_space = |c: char| c.is_whitespace() || c == '\u{feff}';
        (1..)
            .zip(self.text.lines())
            .flat_map(move |(number, line)| {
                line.split('\r').map(move |part| (number, part.trim_matches(is_space)))
            })
            .filter(|(_, line)| !line.is_empty())
    }

    /// Whether `line`, which is one of [`lines`](Self::lines), may have lost its end to a cut.
    pub fn may_be_cut(&self, line: &str) -> bool {
        self.unterminated
            && line.as_bytes().as_ptr_range().end == self.text.trim_end().as_bytes().as_ptr_range().end
    }

    /// The error for a line that lacks something.
    pub fn malformed(&self, number: usize, line: &str, expected: &'static str) -> FileError {
        match self.may_be_cut(line) {
            true => cut_in(line).at(number),
            false => Problem::Malformed { expected, text: quoted(line) }.at(number),
        }
    }
}

pub(super) fn cut_in(line: &str) -> Problem {
    Problem::CutShort(format!("it ends in the middle of {}", quoted(line)))
}

/// Drops the colour and cursor codes that a terminal's log holds, such as `ESC [ 0 m`.
fn without_terminal_codes(text: Cow<'_, str>) -> Cow<'_, str> {
    let Some((plain, coded)) = text.split_once("\x1b[") else { return text };
    let after_codes = coded.split("\x1b[").map(|piece| {
        let rest = piece.trim_start_matches(|c| ('0'..='?').contains(&c));
        rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest)
    });
    std::iter::once(plain).chain(after_codes).collect()
}
