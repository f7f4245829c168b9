//! A process that makes the socket calls that it is told to. `c/puppet.c` has its language.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::{Fabric, compile};

pub struct Puppet {
    child: Child,
    answers: BufReader<ChildStdout>,
}

pub fn program() -> String {
    compile("puppet", &["network/c/puppet.c"], &[])
}

impl Puppet {
    pub fn on(fabric: &Fabric, host: &str) -> Self {
        Self::start(&mut fabric.on(host, &[&program()]))
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    #[track_caller]
    pub fn ask(&mut self, call: &str) -> String {
        writeln!(self.child.stdin.as_mut().unwrap(), "{call}").unwrap();
        let mut answer = String::new();
        assert!(self.answers.read_line(&mut answer).unwrap() != 0, "no answer to `{call}`");
        answer.trim_end().to_owned()
    }

    /// Makes calls, separated by semicolons, which must succeed.
    #[track_caller]
    pub fn run(&mut self, calls: &str) {
        for call in calls.split("; ") {
            assert_eq!(self.ask(call), "ok", "{call}");
        }
    }

    /// The address and port that a call gives.
    #[track_caller]
    pub fn address(&mut self, call: &str) -> (String, u16) {
        let answer = self.ask(call);
        let Some((address, port)) = answer.split_once(' ') else { panic!("`{call}` gave {answer}") };
        (address.to_owned(), port.parse().unwrap())
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
