//! The guest's serial console and QEMU's own messages, of which the end explains a guest's death.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const LINES_KEPT: usize = 60;
const LONGEST_LINE: u64 = 1000;
/// A wrapper around QEMU may have left another process with the pipe.
const END_LIMIT: Duration = Duration::from_secs(2);

pub struct Console(mpsc::Receiver<VecDeque<String>>);

impl Console {
    pub fn read(pipe: PipeReader, mut copy: Option<File>) -> Self {
        let (sender, tail) = mpsc::channel();
        thread::spawn(move || {
            let (mut pipe, mut line, mut lines) = (BufReader::new(pipe), Vec::new(), VecDeque::new());
            while pipe.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|count| count != 0)
            {
                let text = printable(&String::from_utf8_lossy(&line));
                let _ = copy.as_mut().map(|file| file.write_all(format!("{text}\n").as_bytes()));
                if lines.len() == LINES_KEPT {
                    lines.pop_front();
                }
                lines.push_back(text);
                line.clear();
            }
            sender.send(lines)
        });
        Self(tail)
    }

    /// The last lines, once QEMU has ended.
    pub fn finish(self) -> Vec<String> {
        self.0
            .recv_timeout(END_LIMIT)
            .unwrap_or_default()
            .into_iter()
            .filter(|line| !line.is_empty())
            .collect()
    }
}

/// Keeps a guest from sending commands to the user's terminal in our messages.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', "")
}
