//! Lines of the log that their file or pipe has not taken yet.

use std::collections::VecDeque;
use std::time::Duration;

use softib_topo::count;

use super::{Entry, Kind, Level};

/// A bounded queue. Once it is full, lines are dropped until it has emptied, and one line then says how many.
pub struct Backlog {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    most_bytes: usize,
    dropped: u64,
    format: fn(&Entry) -> String,
}

impl Backlog {
    pub fn new(most_bytes: usize, format: fn(&Entry) -> String) -> Self {
        Self { lines: VecDeque::new(), bytes: 0, most_bytes, dropped: 0, format }
    }

    pub fn push(&mut self, entry: &Entry) {
        if self.dropped != 0 || self.bytes >= self.most_bytes {
            self.dropped += 1;
        } else {
            let line = (self.format)(entry);
            self.bytes += line.len();
            self.lines.push_back(line.into());
        }
    }

    /// What is to be written next: a line, or the rest of one.
    pub fn front(&self) -> Option<&[u8]> {
        self.lines.front().map(Vec::as_slice)
    }

    /// Takes off the start of [`Self::front`], which has been written. `age` is the log's present time.
    pub fn advance(&mut self, written: usize, age: Duration) {
        self.bytes -= written;
        self.lines[0].drain(..written);
        if self.lines[0].is_empty() {
            self.lines.pop_front();
        }
        if self.lines.is_empty() && self.dropped != 0 {
            let lost = count(std::mem::take(&mut self.dropped), "line");
            let text = format!("the log lacks {lost} here, which could not be written in time");
            self.push(&Entry::new(age, Level::Event, Kind::Fabric, None, &text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(text: &str) -> Entry {
        Entry::new(Duration::ZERO, Level::Event, Kind::Fabric, None, text)
    }

    #[test]
    fn lines_come_out_whole_and_in_order_and_a_gap_is_counted() {
        let (mut backlog, mut written) =
            (Backlog::new(10, |entry| format!("{}\n", entry.message)), Vec::new());
        ["first", "second", "third", "fourth"].into_iter().for_each(|line| backlog.push(&entry(line)));
        while let Some(&[byte, ..]) = backlog.front() {
            written.push(byte);
            backlog.advance(1, Duration::ZERO);
            (written.len() == 8).then(|| backlog.push(&entry("fifth")));
        }
        let text = String::from_utf8(written).unwrap();
        assert!(text.starts_with("first\nsecond\n") && text.contains("lacks 3 lines here"), "{text}");
        backlog.push(&entry("sixth"));
        assert_eq!(backlog.front(), Some(&b"sixth\n"[..]));
    }
}
