//! Starts jobs, and judges what `c/main.c` reports.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::library::Library;
use crate::support::{Fabric, Output, Process, run, wait_until};

/// A folder whose `ssh`, `rsh` and `srun` only say that they were called.
const DECOYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpi/decoys");

/// Keeps a launcher on the machine even if softib fails to, and the developer's own settings out.
pub fn confine(command: &mut Command) -> &mut Command {
    let path = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH")).unwrap();
    let path = env::join_paths([DECOYS.into()].into_iter().chain(env::split_paths(path))).unwrap();
    let prefixes = ["OMPI_", "PRTE_", "UCX_", "FI_", "HYDRA_", "MPIR_", "I_MPI_", "SLURM_", "TMPDIR"];
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("PATH", path).env("HOME", "/nonexistent")
}

/// `mpirun OPTIONS` on the fabric's first host, ready for a program.
pub fn mpirun(fabric: &Fabric, library: Library, options: &str) -> Command {
    let mut command = fabric.on(&fabric.hosts()[0], &[&library.mpirun()]);
    confine(&mut command).args(options.split_whitespace());
    command
}

/// The bytes that have entered each host, by all of its ports.
pub fn received(fabric: &Fabric) -> BTreeMap<String, u64> {
    let mut bytes = BTreeMap::new();
    for port in fabric.counters().into_iter().filter(|port| !port.is_switch()) {
        *bytes.entry(port.node.split(' ').next().unwrap().to_owned()).or_default() += port.rcv_bytes;
    }
    bytes
}

/// A job that has passed.
pub struct Job {
    pub output: Output,
    /// The host of each rank.
    pub placement: Vec<String>,
    /// For each host, the payload that its ranks had from other hosts, and what its ports counted.
    traffic: BTreeMap<String, (u64, u64)>,
}

impl Job {
    /// Runs our program with `mpirun OPTIONS`.
    #[track_caller]
    pub fn check(fabric: &Fabric, library: Library, options: &str) -> Self {
        Self::run(fabric, mpirun(fabric, library, options).arg(library.check()))
    }

    #[track_caller]
    pub fn run(fabric: &Fabric, command: &mut Command) -> Self {
        let before = received(fabric);
        let mut job = Self::read(run(command));
        for (host, after) in received(fabric) {
            let counted = after - before.get(&host).unwrap_or(&0);
            job.traffic.entry(host).and_modify(|traffic| traffic.1 = counted);
        }
        job
    }

    #[track_caller]
    pub fn read(output: Output) -> Self {
        let output = output.success();
        let (mut ranks, mut traffic) = (BTreeMap::new(), BTreeMap::<_, (u64, u64)>::new());
        for line in output.stdout.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let ["rank", rank, "of", _, "on", host, "passed,", bytes, ..] = words[..] else {
                panic!("a stray line: {output}")
            };
            ranks.insert(rank.parse::<usize>().unwrap(), host.to_owned());
            traffic.entry(host.to_owned()).or_default().0 += bytes.parse::<u64>().unwrap();
        }
        Self { placement: ranks.into_values().collect(), traffic, output }
    }

    /// The ranks were on these hosts, nothing was warned of, and all the payload came in by the ports.
    #[track_caller]
    pub fn assert_crossed(&self, placement: &[impl AsRef<str>]) {
        assert_eq!(self.placement, Vec::from_iter(placement.iter().map(AsRef::as_ref)), "{}", self.output);
        self.assert_quiet();
        for (host, (payload, counted)) in &self.traffic {
            assert!(*payload > 0 && counted >= payload, "{host} counted {counted} of {payload} bytes");
        }
    }

    #[track_caller]
    pub fn assert_quiet(&self) {
        // Open MPI 4 races with any remote shell to set its process group, and says so when it loses.
        assert!(self.output.stderr.lines().all(|line| line.contains("Warning: setpgid(")), "{}", self.output);
    }

    /// Start-up may still probe the adapter.
    #[track_caller]
    pub fn assert_avoided_the_fabric(&self) {
        assert_eq!(self.traffic.len(), 2, "{}", self.output);
        for (host, (payload, counted)) in &self.traffic {
            assert!(*counted < payload / 1000, "{host} counted {counted} of {payload} bytes");
        }
    }
}

/// Kills the last rank of a busy job on node1, node9 and node13, and then runs another.
pub fn assert_survives_a_killed_rank(library: Library, options: &str) {
    let fabric = Fabric::up(&[]);
    let options = format!("{options} -host node1,node9,node13");
    let job = Process::spawn(mpirun(&fabric, library, &options).args([&library.check(), "forever"]));
    let pids = [0, 1, 2].map(|rank| {
        let start = format!("rank {rank} is pid ");
        job.wait_for_stdout(&start);
        job.stdout().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).unwrap()
    });
    kill_process(Pid::from_raw(pids[2]).unwrap(), Signal::KILL).unwrap();

    let output = job.wait();
    assert!(!output.status.success(), "{output}");
    // A zombie has no command line.
    let has_ended = |pid: &i32| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    wait_until("every rank has ended", || pids.iter().all(has_ended));
    wait_until("every device is closed", || fabric.status()["open_devices"] == 0);
    Job::check(&fabric, library, &options).assert_crossed(&["node1", "node9", "node13"]);
}

/// `-host` and its value for two ranks on each of eight hosts, and the placement that follows.
pub fn sixteen_ranks() -> (String, Vec<String>) {
    let hosts = (1..=16).step_by(2).map(|number| format!("node{number}"));
    let list: Vec<_> = hosts.clone().map(|host| host + ":2").collect();
    (format!("-host {}", list.join(",")), hosts.flat_map(|host| [host.clone(), host]).collect())
}
