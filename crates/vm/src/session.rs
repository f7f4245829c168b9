//! Follows a guest from QEMU's start to the end of its command. Threads turn whatever happens into events.

use std::io::{BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::channel::{self, FromGuest, Sender, ToGuest};
use crate::console::printable;
use crate::streams::{self, RawTerminal};

const FORWARDED: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
/// Many times what a busy machine needs.
const BOOT_LIMIT: Duration = Duration::from_secs(300);
/// A guest that does not pass a signal on in this time has hung, and the signal ends it.
const SIGNAL_LIMIT: Duration = Duration::from_secs(10);

pub enum End {
    Status(ExitStatus),
    /// Init could not start the command.
    Failed(String),
    Adapter(softib_pci::Error),
    Stuck(String),
    /// QEMU has gone.
    Disconnected,
}

enum Event {
    Started,
    Signal(i32),
    SignalTaken,
    End(End),
}

pub struct Session {
    sender: mpsc::SyncSender<Event>,
    events: mpsc::Receiver<Event>,
    has_terminal: bool,
}

impl Session {
    /// Catches signals from now on.
    pub fn new(has_terminal: bool) -> Result<Self> {
        let (sender, events) = mpsc::sync_channel(64);
        // A signal that we ignore is not for the command either.
        let caught = FORWARDED.into_iter().filter(|signal| !softib_sys::process::ignores(*signal));
        let mut signals = Signals::new(caught.chain(has_terminal.then_some(SIGWINCH)))?;
        let session = Self { sender: sender.clone(), events, has_terminal };
        thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal))));
        Ok(session)
    }

    pub fn on_adapter_end(&self) -> impl FnOnce(Result<(), softib_pci::Error>) + Send + 'static {
        let sender = self.sender.clone();
        move |outcome| drop(outcome.map_err(|error| sender.send(Event::End(End::Adapter(error)))))
    }

    pub fn run(self, port: UnixStream, warn: fn(&str)) -> Result<End> {
        // A hung guest reads nothing, and must not hold up its own end.
        port.set_write_timeout(Some(SIGNAL_LIMIT))?;
        let guest = Sender::new(port.try_clone()?);
        let (to_guest, sender) = (guest.clone(), self.sender);
        thread::spawn(move || sender.send(Event::End(listen(port, &to_guest, &sender, warn))));

        let too_slow = End::Stuck(format!("its command had not started after {} s", BOOT_LIMIT.as_secs()));
        let mut limit = Some((Instant::now() + BOOT_LIMIT, too_slow));
        let (mut has_started, mut _terminal) = (false, None);
        loop {
            let left =
                limit.as_ref().map_or(Duration::MAX, |(at, _)| at.saturating_duration_since(Instant::now()));
            match self.events.recv_timeout(left) {
                Ok(Event::Started) if !has_started => {
                    (has_started, limit) = (true, None);
                    _terminal = self.has_terminal.then(RawTerminal::enter).transpose()?;
                }
                Ok(Event::Signal(SIGWINCH)) => {
                    streams::window_size().into_iter().for_each(|size| guest.send(&ToGuest::Resize(size)));
                }
                Ok(Event::Signal(number)) => {
                    let killed = End::Status(ExitStatus::from_raw(number));
                    if !has_started {
                        return Ok(killed);
                    }
                    limit = limit.or(Some((Instant::now() + SIGNAL_LIMIT, killed)));
                    // As from a keyboard, these reach the command's children too.
                    guest.send(&ToGuest::Signal { number, is_for_group: matches!(number, SIGINT | SIGQUIT) });
                }
                Ok(Event::SignalTaken) if has_started => limit = None,
                Ok(Event::Started | Event::SignalTaken) => {}
                Ok(Event::End(end)) => return Ok(end),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    return Ok(limit.map_or(End::Disconnected, |(_, end)| end));
                }
            }
        }
    }
}

/// Passes the guest's output on, until the session's end.
fn listen(port: UnixStream, guest: &Sender, events: &mpsc::SyncSender<Event>, warn: fn(&str)) -> End {
    let mut port = BufReader::new(port);
    let (input_taken, taken) = mpsc::sync_channel(1);
    let mut taken = Some(taken);
    loop {
        match channel::receive(&mut port) {
            Ok(FromGuest::Started) => {
                let _ = events.send(Event::Started);
                let guest = guest.clone();
                taken.take().map(|taken| thread::spawn(move || streams::send_input(&guest, &taken)));
            }
            Ok(FromGuest::Output(output, bytes)) => match streams::write(output, &bytes) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::BrokenPipe => guest.send(&ToGuest::Close(output)),
                Err(error) => return End::Failed(format!("cannot pass the command's output on: {error}")),
            },
            Ok(FromGuest::InputTaken) => drop(input_taken.try_send(())),
            Ok(FromGuest::SignalTaken) => drop(events.send(Event::SignalTaken)),
            Ok(FromGuest::Warning(text)) => warn(&printable(&text)),
            Ok(FromGuest::Exited(status)) => return End::Status(ExitStatus::from_raw(status)),
            Ok(FromGuest::Failed(why)) => return End::Failed(printable(&why)),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return End::Stuck("it sent something other than its init's messages".to_owned());
            }
            Err(_) => return End::Disconnected,
        }
    }
}
