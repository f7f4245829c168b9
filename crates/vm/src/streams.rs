//! This process's standard streams and terminal, as the guest's command uses them.

use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

use crate::channel::{CHUNK, Output, Sender, ToGuest, WindowSize};

/// `None` unless both input and output are a terminal.
pub fn window_size() -> Option<WindowSize> {
    let size = termios::tcgetwinsize(stdout()).ok().filter(|_| io::stdin().is_terminal())?;
    Some(WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// While this lives, every key goes to the guest, whose own terminal echoes it or makes a signal of it.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Sends standard input to its end. `taken` has an item for each message that the guest has passed on.
pub fn send_input(guest: &Sender, taken: &mpsc::Receiver<()>) {
    let mut buffer = vec![0; CHUNK];
    loop {
        wait(stdin(), PollFlags::IN);
        // Reading a terminal from the background would stop this process, and the adapters with it.
        if termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp()) {
            thread::sleep(Duration::from_millis(200));
            continue;
        }
        match rustix::io::read(stdin(), &mut buffer[..]) {
            Err(Errno::AGAIN | Errno::INTR) => continue,
            Ok(0) | Err(_) => return guest.send(&ToGuest::InputEnded),
            Ok(count) => guest.send(&ToGuest::Input(buffer[..count].to_vec())),
        }
        if taken.recv().is_err() {
            return;
        }
    }
}

/// Writes with no buffer, and waits even if another process has made the stream non-blocking.
pub fn write(output: Output, mut bytes: &[u8]) -> io::Result<()> {
    let stream = if output == Output::Standard { stdout() } else { stderr() };
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => wait(stream, PollFlags::OUT),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn wait(stream: BorrowedFd<'_>, event: PollFlags) {
    while poll(&mut [PollFd::from_borrowed_fd(stream, event)], None) == Err(Errno::INTR) {}
}
