//! The default fabric, under one of the conditions that stock programs must pass in.

use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::account::Account;
use crate::support::traffic::{Counters, Expected};
use crate::support::{fast_clock, refuse_vm_copy, run};

/// Two hosts on different leaves, with three switches between them.
pub const CLIENT: &str = "node1";
pub const SERVER: &str = "node9";

/// So many bytes of payload, each way between `CLIENT` and `SERVER`.
pub fn across_the_spine(to_server: u64, to_client: u64) -> Expected<'static> {
    let (client, server) = (("node1 hca0", 1), ("node9 hca0", 1));
    Expected { client, server, switches_between: 3, to_server, to_client }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    CurrentUser,
    OrdinaryUser,
    /// `process_vm_readv` and `process_vm_writev` fail, as under some container profiles.
    CopiesRefused,
    OneCore,
}

pub struct Testbed {
    account: Account,
    /// The words that go before each program.
    wrapper: Vec<String>,
}

impl Testbed {
    pub fn up(condition: Condition) -> Self {
        let (account, wrapper) = match condition {
            Condition::CurrentUser => (Account::current(), vec![]),
            Condition::OrdinaryUser => (Account::ordinary(), vec![]),
            Condition::CopiesRefused => (Account::current(), vec![refuse_vm_copy()]),
            Condition::OneCore => (Account::current(), vec!["taskset".into(), "-c".into(), first_cpu()]),
        };
        run(&mut account.softib(&["up"])).success();
        Self { account, wrapper }
    }

    pub fn allow_hazard(&self, kind: &'static str) {
        self.account.sandbox.allow_hazard(kind);
    }

    /// A command that runs on `host`.
    pub fn on(&self, host: &str, words: &[&str]) -> Command {
        let mut command = self.account.softib(&["exec", host, "--"]);
        command.args(&self.wrapper).args(words);
        command
    }

    /// Makes `gettimeofday` run fast in a command.
    pub fn hasten_clock(&self, command: &mut Command) {
        let library = fast_clock();
        command.env("LD_PRELOAD", self.account.reach(&library));
    }

    pub fn counters(&self) -> Counters {
        Counters::read(&mut self.account.softib(&[]))
    }
}

fn first_cpu() -> String {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap().to_string()
}
