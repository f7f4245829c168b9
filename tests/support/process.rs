//! Child processes that cannot hang a test or outlive it.

use std::fmt;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, pidfd_open, waitid,
};
use tempfile::NamedTempFile;

/// How long anything may take. It only catches hangs, so it is generous enough for a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    Process::spawn(command).wait()
}

/// Waits for a condition, and fails the test if the deadline passes first.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(DEADLINE, condition), "timed out waiting until {what}");
}

pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}

/// A running command in its own process group, which is killed on drop unless it was waited for.
pub struct Process {
    child: Child,
    description: String,
    // Files, unlike pipes, never block the command and are not held open by a daemon that it starts.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    reaped: bool,
}

impl Process {
    /// Starts a command with nothing on its standard input.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_stdin(command, Stdio::null())
    }

    #[track_caller]
    pub fn spawn_with_stdin(command: &mut Command, stdin: impl Into<Stdio>) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let description = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        match command.process_group(0).spawn() {
            Ok(child) => Self { child, description, stdout, stderr, reaped: false },
            Err(error) => panic!("cannot start `{description}`: {error}"),
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Signals the process itself, not its group.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Leaves them unreaped, as [`Self::has_ended`] does.
    pub fn any_ends_within(processes: &[&Self], limit: Duration) -> bool {
        let open = |process: &&Self| pidfd_open(process.pid(), PidfdFlags::empty()).unwrap();
        let handles = Vec::from_iter(processes.iter().map(open));
        let mut ends = Vec::from_iter(handles.iter().map(|handle| PollFd::new(handle, PollFlags::IN)));
        retry_on_intr(|| poll(&mut ends, Some(&limit.try_into().unwrap()))).unwrap() != 0
    }

    /// Leaves the process unreaped, so that its id cannot pass to another.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), options).unwrap().is_some()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    /// Waits until its standard output holds `text`.
    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        holds_within(DEADLINE, || self.has_ended() || self.stdout().contains(text));
        assert!(self.stdout().contains(text), "never printed {text:?}: {self}");
    }

    /// Starts `softib capture`, and waits until it has begun.
    #[track_caller]
    pub fn capture(command: &mut Command) -> Self {
        let capture = Self::spawn(command);
        capture.wait_while_alive("the capture has begun", || capture.stderr().contains("capturing"));
        capture
    }

    /// Waits for something that the process is to bring about, and fails the test if it ends first.
    #[track_caller]
    pub fn wait_while_alive(&self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            let has_ended = self.has_ended();
            let holds = condition();
            assert!(holds || !has_ended, "it ended before {what}: {self}");
            holds
        });
    }

    #[track_caller]
    pub fn wait(self) -> Output {
        self.wait_within(DEADLINE)
    }

    #[track_caller]
    pub fn wait_within(mut self, limit: Duration) -> Output {
        assert!(Self::any_ends_within(&[&self], limit), "still running after {limit:?}: {self}");
        let status = self.child.wait().unwrap();
        self.reaped = true;
        Output { description: self.description.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`\n--- stdout\n{}--- stderr\n{}", self.description, self.stdout(), self.stderr())
    }
}

fn read_text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned()
}

/// What a finished command left. `Display` shows all of it, for the messages of assertions.
pub struct Output {
    description: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// For a command that was not a child of ours.
    pub fn new(description: String, status: ExitStatus, stdout: String, stderr: String) -> Self {
        Self { description, status, stdout, stderr }
    }

    /// Fails the test unless the command succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        self.code(0)
    }

    /// Fails the test unless the command exited with `code`.
    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit status {code}, but {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}): {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { description, status, stdout, stderr } = self;
        write!(f, "`{description}` ended with {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
