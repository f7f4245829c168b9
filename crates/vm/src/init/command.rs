//! Runs the user's command, and carries its streams and signals.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::channel::{self, CHUNK, FromGuest, Output, Sender, ToGuest, WindowSize};
use crate::setup::Job;

/// Our ends of the command's streams.
struct Streams {
    input: OwnedFd,
    outputs: Vec<(Output, OwnedFd)>,
}

/// For each output, whether its reader on the machine has gone.
type Closed = Arc<[AtomicBool; 2]>;

/// Returns the command's status, once all that it wrote has been sent.
pub fn run(job: &Job, terminal: Option<WindowSize>, port: File, softib: &Sender) -> Result<i32> {
    let (program, arguments) = job.words.split_first().context("there is no command")?;
    std::env::set_current_dir(&job.directory)
        .with_context(|| format!("cannot enter {}", job.directory.display()))?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(job.variables.iter().cloned());
    softib_sys::process::start_session(&mut command, terminal.is_some());
    let Streams { input, outputs } = match terminal {
        Some(size) => on_terminal(&mut command, size),
        None => on_pipes(&mut command),
    }?;
    let child =
        Pid::from_child(&command.spawn().with_context(|| format!("cannot run {}", program.display()))?);
    // It holds the command's ends of the streams.
    drop(command);
    softib.send(&FromGuest::Started);

    let closed = Closed::default();
    let (sender, is_closed) = (softib.clone(), closed.clone());
    thread::spawn(move || obey(port, child, input, &is_closed, &sender));
    let (ended, end) = io::pipe()?;
    thread::scope(|scope| {
        for (output, stream) in outputs {
            let (ended, is_closed) = (&ended, &closed[output as usize]);
            scope.spawn(move || send_output(output, stream, ended, is_closed, softib));
        }
        let _end = end;
        // Every orphan is ours to reap too.
        loop {
            match wait(WaitOptions::empty()) {
                Ok(Some((pid, status))) if pid == child => return Ok(status.as_raw()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    })
}

fn on_pipes(command: &mut Command) -> io::Result<Streams> {
    let (input, output, error) = (io::pipe()?, io::pipe()?, io::pipe()?);
    command.stdin(input.0).stdout(output.1).stderr(error.1);
    let outputs = vec![(Output::Standard, output.0.into()), (Output::Error, error.0.into())];
    Ok(Streams { input: input.1.into(), outputs })
}

fn on_terminal(command: &mut Command, size: WindowSize) -> io::Result<Streams> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    resize(&ours, size);
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    Ok(Streams { input: ours.try_clone()?, outputs: vec![(Output::Standard, ours)] })
}

fn resize(terminal: &OwnedFd, WindowSize { rows, columns }: WindowSize) {
    let _ = tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 });
}

/// Carries out softib's messages.
fn obey(port: File, child: Pid, input: OwnedFd, closed: &Closed, softib: &Sender) {
    let (mut port, input) = (BufReader::new(port), Arc::new(input));
    let terminal = Arc::downgrade(&input);
    let (to_input, chunks) = mpsc::channel::<Vec<u8>>();
    let (mut to_input, sender) = (Some(to_input), softib.clone());
    thread::spawn(move || {
        let mut stream = File::from(input.try_clone()?);
        chunks
            .iter()
            .try_for_each(|chunk| stream.write_all(&chunk).map(|()| sender.send(&FromGuest::InputTaken)))
    });
    while let Ok(message) = channel::receive(&mut port) {
        match message {
            ToGuest::Input(bytes) => drop(to_input.as_ref().map(|input| input.send(bytes))),
            ToGuest::InputEnded => to_input = None,
            ToGuest::Close(output) => closed[output as usize].store(true, Ordering::Relaxed),
            ToGuest::Resize(size) => terminal.upgrade().iter().for_each(|terminal| resize(terminal, size)),
            ToGuest::Signal { number, is_for_group } => {
                let kill = if is_for_group { kill_process_group } else { kill_process };
                let _ = Signal::from_named_raw(number).map(|signal| kill(child, signal));
                softib.send(&FromGuest::SignalTaken);
            }
        }
    }
}

/// Sends a stream until it ends. The command's children may keep it open, so once the command has `ended`, only as much
/// is sent as the stream can have held.
fn send_output(output: Output, stream: OwnedFd, ended: &PipeReader, is_closed: &AtomicBool, softib: &Sender) {
    const TERMINAL_CAPACITY: usize = 1 << 17;
    let mut buffer = vec![0; CHUNK];
    let mut send = || match rustix::io::read(&stream, &mut buffer[..]) {
        Ok(count @ 1..) if !is_closed.load(Ordering::Relaxed) => {
            softib.send(&FromGuest::Output(output, buffer[..count].to_vec()));
            Some(count)
        }
        _ => None,
    };
    let mut watched = [PollFd::new(&stream, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
    while poll(&mut watched, None).is_ok() && watched[1].revents().is_empty() {
        if send().is_none() {
            return;
        }
    }
    let mut left = rustix::pipe::fcntl_getpipe_size(&stream).unwrap_or(TERMINAL_CAPACITY);
    while left != 0 && poll(&mut watched[..1], Some(&Timespec::default())) == Ok(1) {
        left = send().map_or(0, |count| left.saturating_sub(count));
    }
}
