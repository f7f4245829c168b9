//! Starts an InfiniBand fabric in software for a test, runs commands on its hosts, and cleans up on drop.
//!
//! It drives the `softib` program: the one that the variable `SOFTIB` names, or else the one on `PATH`.
//!
//! ```no_run
//! # fn main() -> std::io::Result<()> {
//! let fabric = softib_testing::Fabric::start()?;
//! let mut server = fabric.command("node9", "rping").args(["-s", "-V", "-C", "10"]).spawn()?;
//! fabric.wait_for_log("node9: rdma_cm listens", std::time::Duration::from_secs(30))?;
//! let client = fabric.command("node1", "rping").args(["-c", "-V", "-C", "10", "-a", "node9"]).status()?;
//! assert!(client.success() && server.wait()?.success());
//! assert!(fabric.data_packets()? > 0);
//! # Ok(())
//! # }
//! ```

mod faults;

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use faults::{Fault, Hop, Route};

/// The environment variables that name a run's fabric, and mark the processes that end with the run.
const VARIABLES: [&str; 3] = ["SOFTIB_RUNTIME_DIR", "SOFTIB_FABRIC", "SOFTIB_RUN"];

/// The choices for a fabric that has yet to start.
#[derive(Clone, Debug)]
pub struct Builder {
    program: OsString,
    options: Vec<OsString>,
}

impl Builder {
    /// A recipe such as `fat-tree:hosts=648`, or the path of a cluster's ibnetdiscover file.
    pub fn topology(self, fabric: impl AsRef<OsStr>) -> Self {
        self.option("--fabric", fabric)
    }

    /// Any other option of `softib run`, such as `("--link-layer", "ethernet")`.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.options.push([name.as_ref(), value.as_ref()].join("=".as_ref()));
        self
    }

    /// An option that takes no value, such as `--netns`.
    pub fn flag(mut self, name: &str) -> Self {
        self.options.push(name.into());
        self
    }

    /// The `softib` program to use.
    pub fn program(self, path: impl Into<OsString>) -> Self {
        Self { program: path.into(), ..self }
    }

    /// Returns once the subnet is up.
    pub fn start(self) -> io::Result<Fabric> {
        // The run lasts until its input closes, as it does however this process ends. The script then fails, which
        // makes `softib run` print the reasons for any failed verbs.
        let script = format!("printf '%s\\n' \"${}\"; read -r _", VARIABLES.join("\" \"$"));
        let mut command = Command::new(&self.program);
        command.arg("run").args(&self.options).args(["--", "/bin/sh", "-c", &script]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut run = command.spawn().map_err(|error| {
            let advice = "install softib, or set SOFTIB to its path";
            io::Error::new(error.kind(), format!("cannot run {}: {error}; {advice}", self.program.display()))
        })?;
        let lines = run.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
        let values: Vec<_> =
            lines.take(VARIABLES.len()).map_while(Result::ok).map(OsString::from_vec).collect();
        if values.len() < VARIABLES.len() {
            return Err(failure(&run.wait_with_output()?.stderr));
        }
        Ok(Fabric { program: self.program, values, run: Some(run) })
    }
}

/// A private fabric. It stops, and so does whatever still runs on its hosts, when this is dropped or the
/// process dies. If the thread is panicking, the reasons why verbs failed are printed with the test's output.
#[derive(Debug)]
pub struct Fabric {
    program: OsString,
    values: Vec<OsString>,
    run: Option<Child>,
}

impl Fabric {
    /// Starts 16 hosts, `node1` to `node16`, on a two-level fat tree.
    pub fn start() -> io::Result<Self> {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        let program = env::var_os("SOFTIB").filter(|path| !path.is_empty());
        Builder { program: program.unwrap_or_else(|| "softib".into()), options: Vec::new() }
    }

    /// A program on a host, ready for its arguments. The child that it spawns is the program itself.
    pub fn command(&self, host: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.softib();
        command.args(["exec", host, "--"]).arg(program);
        command
    }

    /// `softib` itself, aimed at this fabric and ready for a subcommand.
    pub fn softib(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.envs(VARIABLES.iter().zip(&self.values));
        command
    }

    /// The names of the fabric's hosts.
    pub fn hosts(&self) -> io::Result<Vec<String>> {
        Ok(self.ask(&["hosts"])?.lines().map(str::to_owned).collect())
    }

    /// The fabric's log: events, and why each verb or work request failed.
    pub fn log(&self) -> io::Result<String> {
        self.ask(&["log"])
    }

    /// Waits until the log holds `text`. An rdma_cm server writes `node9: rdma_cm listens at 0.0.0.0:7174`.
    pub fn wait_for_log(&self, text: &str, limit: Duration) -> io::Result<()> {
        let start = Instant::now();
        while !self.log()?.contains(text) {
            if start.elapsed() > limit {
                return Err(io::Error::new(
                    ErrorKind::TimedOut,
                    format!("the log has no {text:?} after {limit:?}"),
                ));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// How many packets have crossed the fabric, of RDMA and, with `--netns`, of IP. Many programs fall back to TCP
    /// in silence.
    pub fn data_packets(&self) -> io::Result<u64> {
        let status: serde_json::Value = serde_json::from_str(&self.ask(&["status", "--json"])?)?;
        status["data_packets"].as_u64().ok_or_else(|| io::Error::other("softib's status has no data_packets"))
    }

    fn ask(&self, words: &[&str]) -> io::Result<String> {
        self.ask_with(words, "")
    }

    fn ask_with(&self, words: &[&str], input: &str) -> io::Result<String> {
        let piped = Stdio::piped;
        let mut child = self.softib().args(words).stdin(piped()).stdout(piped()).stderr(piped()).spawn()?;
        // If softib exits without reading its input, its own message says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let output = child.wait_with_output()?;
        // Status 1 reports a problem in the fabric, and the output is still the answer.
        match output.status.code() {
            Some(0 | 1) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            _ => Err(failure(&output.stderr)),
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if let Some(Ok(output)) = self.run.take().map(Child::wait_with_output)
            && thread::panicking()
        {
            eprint!("{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}

fn failure(message: &[u8]) -> io::Error {
    io::Error::other(String::from_utf8_lossy(message).trim())
}
