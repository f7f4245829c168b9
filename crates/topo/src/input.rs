//! Reading a user's file within limits, so that a wrong or endless one is refused early.

use std::io::{self, Read};

use crate::pdsh::Prefix;
use crate::text::Count;

/// How much is read at a time.
const PIECE: usize = 1 << 18;

/// The most that a reader takes of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub bytes: u64,
    /// Blank lines count too. A line ends in LF, CR or both.
    pub lines: u64,
    pub line_bytes: u64,
}

impl Limits {
    /// The limits for scenarios and other settings. A line has room for the GUID of every port in a subnet.
    pub const SETTINGS: Limits = Limits { bytes: 16 << 20, lines: 1_000_000, line_bytes: 4 << 20 };
}

/// Why a file could not be read within its [`Limits`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InputError {
    #[error("the file is larger than the limit of {}; is it the right file?", size(*.0))]
    TooLarge(u64),
    #[error("the file has more than the limit of {} lines; is it the right file?", Count(*.0))]
    TooManyLines(u64),
    #[error("line {line} is longer than the limit of {}; is the file text, and not compressed?", size(*.limit))]
    LongLine { line: u64, limit: u64 },
    #[error(
        "much of the file is not UTF-8, so it is binary or compressed; unpack it, or save it as UTF-8 text"
    )]
    NotText,
    #[error(
        "it mixes the output of several hosts, such as {0} and {1}; keep one host's lines, as with `grep '^{0}:'`"
    )]
    SeveralHosts(String, String),
    #[error("cannot read it: {0}")]
    Unreadable(String),
}

/// A file, a pipe or some bytes, yet to be read.
pub struct Input<'a> {
    source: Box<dyn Read + 'a>,
    size: u64,
    observer: Observer<'a>,
    may_have_prefixes: bool,
}

type Observer<'a> = Box<dyn FnMut(&[u8]) + 'a>;

/// What has been read so far.
#[derive(Default)]
struct Tally {
    bytes: u64,
    lines: u64,
    line_start: u64,
    /// Whether the last line ended in CR, to which an LF may belong.
    ended_in_return: bool,
}

impl<'a> Input<'a> {
    /// `size` is 0 for a stream. A file that is known to be too large is refused unread.
    pub fn new(source: impl Read + 'a, size: u64) -> Self {
        Self { source: Box::new(source), size, observer: Box::new(|_| {}), may_have_prefixes: false }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Has `observer` see the bytes as they are read.
    pub fn observed_by(self, observer: impl FnMut(&[u8]) + 'a) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Has [`read_blocks`](Self::read_blocks) drop the `HOST: ` that pdsh puts before each line, if the file has it.
    pub fn without_host_prefixes(self) -> Self {
        Self { may_have_prefixes: true, ..self }
    }

    /// The first bytes, from which to choose a reader. They will be read again.
    pub fn peek(mut self) -> Result<(Vec<u8>, Self), InputError> {
        let mut start = Vec::new();
        let has_more = self.append_piece(&mut start)?;
        let again = io::Cursor::new(start.clone());
        let source: Box<dyn Read> =
            if has_more { Box::new(again.chain(self.source)) } else { Box::new(again) };
        Ok((start, Self { source, ..self }))
    }

    pub fn read_all(self, limits: Limits) -> Result<Vec<u8>, InputError> {
        self.read(limits, |_, _| Ok(()))
    }

    /// Gives `take` the file in blocks of whole lines, and keeps none. Only the last block may end within a line.
    pub fn read_blocks<E: From<InputError>>(
        self,
        limits: Limits,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut is_undecided, mut prefix) = (self.may_have_prefixes, None);
        let mut take = |block: &[u8]| {
            if !block.is_empty() && std::mem::take(&mut is_undecided) {
                prefix = Prefix::of(block);
            }
            match &prefix {
                Some(prefix) => take(&prefix.strip(block)?),
                None => take(block),
            }
        };
        let last = self.read(limits, |held, unfinished| {
            let whole = held.len() - unfinished;
            take(&held[..whole]).map(|()| drop(held.drain(..whole)))
        })?;
        if last.is_empty() { Ok(()) } else { take(&last) }
    }

    /// Reads piece by piece. After each, `consume` gets the buffer and the length of the unfinished line at its end.
    /// Returns what `consume` left in the buffer.
    fn read<E: From<InputError>>(
        mut self,
        limits: Limits,
        mut consume: impl FnMut(&mut Vec<u8>, usize) -> Result<(), E>,
    ) -> Result<Vec<u8>, E> {
        if self.size > limits.bytes {
            return Err(InputError::TooLarge(limits.bytes).into());
        }
        let (mut held, mut tally, mut has_more) = (Vec::new(), Tally::default(), true);
        while has_more {
            let start = held.len();
            has_more = self.append_piece(&mut held)?;
            (self.observer)(&held[start..]);
            tally.count(&held[start..], limits)?;
            consume(&mut held, (tally.bytes - tally.line_start) as usize)?;
        }
        Ok(held)
    }

    /// Returns whether there may be more.
    fn append_piece(&mut self, held: &mut Vec<u8>) -> Result<bool, InputError> {
        held.try_reserve_exact(growth(held.len(), held.capacity(), PIECE)).map_err(unreadable)?;
        Ok(self.source.by_ref().take(PIECE as u64).read_to_end(held).map_err(unreadable)? == PIECE)
    }
}

impl<'a> From<&'a [u8]> for Input<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::new(bytes, bytes.len() as u64)
    }
}

impl Tally {
    fn count(&mut self, piece: &[u8], limits: Limits) -> Result<(), InputError> {
        for index in memchr::memchr2_iter(b'\n', b'\r', piece) {
            let (end, is_return) = (self.bytes + index as u64, piece[index] == b'\r');
            self.check_line(end, limits)?;
            self.lines += u64::from(is_return || !self.ended_in_return || end > self.line_start);
            (self.line_start, self.ended_in_return) = (end + 1, is_return);
        }
        self.bytes += piece.len() as u64;
        if self.lines + u64::from(self.bytes > self.line_start) > limits.lines {
            Err(InputError::TooManyLines(limits.lines))
        } else if self.bytes > limits.bytes {
            Err(InputError::TooLarge(limits.bytes))
        } else {
            self.check_line(self.bytes, limits)
        }
    }

    fn check_line(&self, end: u64, limits: Limits) -> Result<(), InputError> {
        match end - self.line_start > limits.line_bytes {
            true => Err(InputError::LongLine { line: self.lines + 1, limit: limits.line_bytes }),
            false => Ok(()),
        }
    }
}

/// What to reserve so that `more` fits. A buffer that doubled could take twice the limit.
pub(crate) fn growth(length: usize, capacity: usize, more: usize) -> usize {
    if length + more <= capacity { 0 } else { more.max(length / 8) }
}

pub(crate) fn unreadable(error: impl Into<io::Error>) -> InputError {
    InputError::Unreadable(error.into().to_string())
}

/// Formats a size in the largest unit that divides it.
fn size(bytes: u64) -> String {
    let unit = (bytes.trailing_zeros() / 10).min(3);
    format!("{} {}", bytes >> (10 * unit), ["bytes", "KiB", "MiB", "GiB"][unit as usize])
}
