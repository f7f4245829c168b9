//! Fabrics that belong to one test.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use rustix::process::{Pid, geteuid};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::{Output, Process, SOFTIB, command, fast_clock, run};

/// A fabric's name and a runtime folder of its own, with no fabric started yet.
/// Whatever runs under that name is brought down on drop, and must have drawn no hazard unless the test says so.
pub struct Sandbox {
    name: String,
    runtime_dir: TempDir,
    /// Parts of the log's lines.
    allowed_hazards: Mutex<Vec<&'static str>>,
}

impl Sandbox {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let private = Permissions::from_mode(0o700);
        let runtime_dir = tempfile::Builder::new().prefix("softib-").permissions(private).tempdir().unwrap();
        Self { name, runtime_dir, allowed_hazards: Mutex::default() }
    }

    pub fn allow_hazards(&self) {
        self.allow_hazard("");
    }

    pub fn allow_hazard(&self, kind: &'static str) {
        self.allowed_hazards.lock().unwrap().push(kind);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn runtime_dir(&self) -> &Path {
        self.runtime_dir.path()
    }

    /// Any program, with the variables that select this sandbox's fabric.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command(program);
        command.env("SOFTIB_RUNTIME_DIR", self.runtime_dir()).env("SOFTIB_FABRIC", &self.name);
        command
    }

    /// A command whose further arguments run as root of a mount namespace of their own.
    pub fn unshare_mounts(&self) -> Command {
        let mut command = self.command("unshare");
        command.arg("--mount").args((!geteuid().is_root()).then_some("--map-root-user"));
        command
    }

    /// `softib ARGS...`, ready to run.
    pub fn softib(&self, args: &[&str]) -> Command {
        let mut command = self.command(SOFTIB);
        command.args(args);
        command
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Asking `softib log` would cost every test a process.
        let log =
            std::fs::read_to_string(self.runtime_dir().join(&self.name).join("log")).unwrap_or_default();
        let allowed = std::mem::take(self.allowed_hazards.get_mut().unwrap());
        let mut hazards = log.lines().filter(|line| line.contains(r#""level":"hazard""#));
        let hazard = hazards.find(|line| !allowed.iter().any(|kind| line.contains(kind)));
        // A second panic would abort every test, and `down` may fail when nothing is up.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            if thread::panicking() {
                let log = run(&mut self.softib(&["log"])).stdout;
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- end of softib log\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
            }
            run(&mut self.softib(&["down"]));
        }));
        if !thread::panicking() {
            assert_eq!(hazard, None, "a program drew a hazard");
        }
    }
}

/// A running fabric. If the test fails, the end of its log is shown.
pub struct Fabric(Sandbox);

impl Deref for Fabric {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Fabric {
    /// `softib up ARGS...`. With no arguments: 16 hosts, four to a leaf.
    #[track_caller]
    pub fn up(args: &[&str]) -> Self {
        let sandbox = Sandbox::new();
        run(sandbox.softib(&["up"]).args(args)).success();
        Self(sandbox)
    }

    /// For one that the test has started itself.
    pub fn in_sandbox(sandbox: Sandbox) -> Self {
        Self(sandbox)
    }

    /// `softib exec HOST -- WORDS...`, ready for more arguments.
    pub fn on(&self, host: &str, words: &[&str]) -> Command {
        let mut command = self.softib(&["exec", host, "--"]);
        command.args(words);
        command
    }

    /// As [`Self::on`], with [`fast_clock`].
    pub fn hastened(&self, host: &str, words: &[&str]) -> Command {
        let mut command = self.on(host, words);
        command.env("LD_PRELOAD", fast_clock());
        command
    }

    /// `softib LINE`, whatever comes of it.
    #[track_caller]
    pub fn attempt(&self, line: &str) -> Output {
        run(&mut self.softib(&Vec::from_iter(line.split(' '))))
    }

    /// What `softib LINE` prints. It must succeed.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        self.attempt(line).success().stdout
    }

    #[track_caller]
    pub fn hosts(&self) -> Vec<String> {
        self.ask("hosts").lines().map(str::to_owned).collect()
    }

    /// What a shell script prints on a host, with each run of white space as one space.
    #[track_caller]
    pub fn says(&self, host: &str, script: &str) -> String {
        Vec::from_iter(self.run(host, &["sh", "-ec", script]).success().stdout.split_whitespace()).join(" ")
    }

    /// Runs a command on a host to its end, whatever its status.
    #[track_caller]
    pub fn run(&self, host: &str, words: &[&str]) -> Output {
        run(&mut self.on(host, words))
    }

    #[track_caller]
    pub fn spawn(&self, host: &str, words: &[&str]) -> Process {
        Process::spawn(&mut self.on(host, words))
    }

    #[track_caller]
    pub fn log(&self) -> String {
        self.ask("log")
    }

    /// `softib status --json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        run(&mut self.softib(&["status", "--json"])).json()
    }

    #[track_caller]
    pub fn daemon_pid(&self) -> Pid {
        let pid = self.status()["pid"].as_i64().expect("status gives the daemon's pid");
        Pid::from_raw(pid.try_into().unwrap()).unwrap()
    }

    /// Every port that has counted anything.
    #[track_caller]
    pub fn counters(&self) -> Vec<PortCounters> {
        PortCounters::all_in(&self.ask("counters --json"))
    }

    /// One port's counters, such as those of `("node1 hca0", 1)`; all zero if it has counted nothing.
    #[track_caller]
    pub fn port(&self, node: &str, port: u64) -> PortCounters {
        self.counters().into_iter().find(|found| found.node == node && found.port == port).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct PortCounters {
    pub node: String,
    pub guid: String,
    pub kind: String,
    pub port: u64,
    pub xmit_bytes: u64,
    pub rcv_bytes: u64,
    pub xmit_packets: u64,
    pub rcv_packets: u64,
    pub xmit_discards: u64,
    pub rcv_switch_relay_errors: u64,
}

impl PortCounters {
    /// Reads what `softib counters --json` prints.
    #[track_caller]
    pub fn all_in(json: &str) -> Vec<Self> {
        serde_json::from_value(serde_json::from_str::<Value>(json).unwrap()["ports"].take()).unwrap()
    }

    pub fn is_switch(&self) -> bool {
        self.kind == "switch"
    }
}
