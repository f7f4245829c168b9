//! A guest that boots once, and then runs any number of shell scripts.
//!
//! Its command is a loop that reads jobs' numbers from standard input. A job's script, output and status are files in a
//! folder that the guest may write to.

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::{DEADLINE, Output, Process, Sandbox, holds_within};

const JOB_LOOP: &str = r#"echo ready
while read -r job; do
  { bash -eo pipefail "$1/$job.sh" >"$1/$job.out" 2>"$1/$job.err" </dev/null; echo $? >"$1/$job.status"; } &
done"#;

/// What `scripts/vm-files.sh` unpacks: each variable, and its file under `target/vm`.
const FILES: [(&str, &str); 3] =
    [("SOFTIB_QEMU", "qemu-system-x86_64"), ("SOFTIB_KERNEL", "kernel"), ("SOFTIB_OVERLAY", "tools")];

/// The value of one of the variables that name QEMU, the kernel and the guest's tools.
#[track_caller]
pub fn setting(variable: &str) -> PathBuf {
    env::var_os(variable).map(PathBuf::from).unwrap_or_else(|| {
        let (_, name) = FILES.iter().find(|(name, _)| *name == variable).unwrap();
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/vm").join(name);
        assert!(path.exists(), "{} is missing; `make test-vm` fetches what guests need", path.display());
        path
    })
}

/// Tells a command that leads to `softib vm` where QEMU, the kernel and the guest's tools are.
pub fn equip(command: &mut Command) -> &mut Command {
    command.envs(FILES.map(|(variable, _)| (variable, setting(variable))))
}

/// The QEMU that a `softib vm` has started.
#[track_caller]
pub fn qemu_of(softib: &Process) -> Pid {
    let pid = softib.pid().as_raw_nonzero();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    Pid::from_raw(children.trim().parse().expect("softib has one child")).unwrap()
}

/// It is killed on drop. If the test is failing, the end of its kernel's log is shown.
pub struct Guest {
    host: String,
    softib: Process,
    jobs: PipeWriter,
    next_job: AtomicU32,
    folder: TempDir,
}

impl Guest {
    #[track_caller]
    pub fn boot(fabric: &Sandbox, host: &str) -> Self {
        Self::start(fabric, host, &[]).ready()
    }

    /// Boots them side by side.
    #[track_caller]
    pub fn boot_all<const N: usize>(fabric: &Sandbox, hosts: [&str; N]) -> [Self; N] {
        hosts.map(|host| Self::start(fabric, host, &[])).map(Self::ready)
    }

    /// Starts `softib vm HOST OPTIONS...`, and does not wait for it.
    #[track_caller]
    pub fn start(fabric: &Sandbox, host: &str, options: &[&str]) -> Self {
        let (folder, (input, jobs)) = (TempDir::new().unwrap(), io::pipe().unwrap());
        let mut command = fabric.softib(&["vm", host]);
        equip(&mut command).args(options).arg("--write").arg(folder.path());
        command.arg("--console").arg(folder.path().join("console"));
        command.args(["--", "sh", "-c", JOB_LOOP, "sh"]).arg(folder.path());
        let softib = Process::spawn_with_stdin(&mut command, input);
        Self { host: host.to_owned(), softib, jobs, next_job: AtomicU32::new(0), folder }
    }

    /// Waits until it has booted.
    #[track_caller]
    pub fn ready(self) -> Self {
        self.softib.wait_for_stdout("ready\n");
        self
    }

    /// The `softib vm` that runs it.
    pub fn softib(&self) -> &Process {
        &self.softib
    }

    /// A folder that is the same, and writable, in the guest and on the machine.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The kernel's log so far.
    pub fn console(&self) -> String {
        read_text(&self.folder().join("console"))
    }

    /// Starts a script, under `bash -eo pipefail`. It runs on if the job is dropped.
    pub fn spawn(&self, script: &str) -> Job<'_> {
        let job = Job { guest: self, number: self.next_job.fetch_add(1, Ordering::Relaxed) };
        fs::write(job.file("sh"), script).unwrap();
        // If the guest has died, waiting for the job says so.
        let _ = (&self.jobs).write_all(format!("{}\n", job.number).as_bytes());
        job
    }

    /// Runs a script to its end, whatever its status.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.spawn(script).wait()
    }

    /// What a script prints. It must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).success().stdout
    }

    /// Kills QEMU, and returns once softib has ended too.
    #[track_caller]
    pub fn kill_qemu(&self) {
        kill_process(qemu_of(&self.softib), Signal::KILL).unwrap();
        assert!(Process::any_ends_within(&[&self.softib], DEADLINE), "softib outlived its QEMU");
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            let console = self.console();
            let lines = Vec::from_iter(console.lines());
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- end of the console of {}\n{tail}\n{}", self.host, self.softib.stderr());
        }
    }
}

/// A script that has been started in a guest.
pub struct Job<'a> {
    guest: &'a Guest,
    number: u32,
}

impl Job<'_> {
    fn file(&self, kind: &str) -> PathBuf {
        self.guest.folder().join(format!("{}.{kind}", self.number))
    }

    fn status(&self) -> Option<ExitStatus> {
        let code: i32 = read_text(&self.file("status")).strip_suffix('\n')?.parse().ok()?;
        Some(ExitStatus::from_raw(code << 8))
    }

    fn description(&self) -> String {
        format!("{}# {}", self.guest.host, read_text(&self.file("sh")))
    }

    /// Whether it or its guest has ended.
    pub fn has_ended(&self) -> bool {
        self.status().is_some() || self.guest.softib.has_ended()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read_text(&self.file("out"))
    }

    pub fn stderr(&self) -> String {
        read_text(&self.file("err"))
    }

    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        holds_within(DEADLINE, || self.has_ended() || self.stdout().contains(text));
        assert!(self.stdout().contains(text), "never printed {text:?}: {self}");
    }

    #[track_caller]
    pub fn wait(self) -> Output {
        self.wait_within(DEADLINE)
    }

    #[track_caller]
    pub fn wait_within(self, limit: Duration) -> Output {
        assert!(holds_within(limit, || self.has_ended()), "still running after {limit:?}: {self}");
        let Some(status) = self.status() else { panic!("the guest died under {self}") };
        Output::new(self.description(), status, self.stdout(), self.stderr())
    }
}

impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`\n--- stdout\n{}--- stderr\n{}", self.description(), self.stdout(), self.stderr())
    }
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
