//! Launchers put ranks where the user says, however the hosts are named.

use std::io;
use std::process::Command;

use crate::mpi::remote_shell::address_of;
use crate::support::account::Account;
use crate::support::job::{Job, confine, mpirun};
use crate::support::library::Library::{self, Mpich, OpenMpi};
use crate::support::{Fabric, Output, Process, file_of, path};

/// Keeps the input open. Hydra passes its end on to the first rank, and dies of SIGPIPE if that has finished.
#[track_caller]
fn run(command: &mut Command) -> Output {
    let (input, _open) = io::pipe().unwrap();
    Process::spawn_with_stdin(command, input).wait()
}

fn assert_runs_as_typed(account: &Account) {
    let mut command =
        account.softib(&["run", "--require-traffic", "--", &OpenMpi.mpirun(), "-H", "node1,node9"]);
    let job = Job::read(run(confine(&mut command).arg(account.reach(&OpenMpi.check()))));
    assert_eq!(job.placement, ["node1", "node9"]);
    job.assert_quiet();
}

#[test]
fn a_clusters_command_runs_as_typed() {
    assert_runs_as_typed(&Account::current());
}

#[test]
fn a_clusters_command_runs_as_typed_by_an_ordinary_user() {
    assert_runs_as_typed(&Account::ordinary());
}

/// The hosts on which `mpirun OPTIONS hostname` ran, sorted.
#[track_caller]
pub fn placed(fabric: &Fabric, library: Library, options: &str) -> Vec<String> {
    sorted_lines(run(mpirun(fabric, library, options).arg("hostname")))
}

#[track_caller]
fn sorted_lines(output: Output) -> Vec<String> {
    let mut lines: Vec<_> = output.success().stdout.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
fn hosts_come_from_files_lists_and_addresses() {
    let fabric = Fabric::up(&[]);
    let (open_mpi, hydra) = (file_of("node2 slots=2\n# spare\nnode7 slots=1\n"), file_of("node2:2\nnode7\n"));
    let expected = ["node2", "node2", "node7"];
    assert_eq!(placed(&fabric, OpenMpi, &format!("--hostfile {}", path(&open_mpi))), expected);
    assert_eq!(placed(&fabric, Mpich, &format!("-f {}", path(&hydra))), expected);

    let list = format!("-host {},{},node5", address_of(&fabric, "node1"), address_of(&fabric, "node3"));
    for library in [OpenMpi, Mpich] {
        assert_eq!(placed(&fabric, library, &list), ["node1", "node3", "node5"]);
        assert_eq!(placed(&fabric, library, "-n 3"), ["node1"; 3]);
        assert_eq!(placed(&fabric, library, "-host localhost,node4"), ["node1", "node4"]);
    }
}

/// Hydra gives every rank the environment of the launcher, which names the launcher's host.
#[test]
fn a_launcher_may_itself_be_reached_by_remote_shell() {
    let line =
        format!("{} -genvall -host node3,node4 sh -c 'hostname; softib exec node5 hostname'", Mpich.mpirun());
    let fabric = Fabric::up(&[]);
    let output = run(confine(&mut fabric.on("node1", &["softib-rsh", "node2", &line])));
    assert_eq!(sorted_lines(output), ["node3", "node4", "node5", "node5"]);
}

/// Past 64 hosts, Open MPI's daemons start each other.
#[test]
fn daemons_spread_over_many_hosts() {
    let fabric = Fabric::up(&["fat-tree:hosts=72,radix=12"]);
    let mut hosts = fabric.hosts();
    hosts.sort();
    for library in [OpenMpi, Mpich] {
        assert_eq!(placed(&fabric, library, &format!("-host {}", hosts.join(","))), hosts);
    }
}

#[test]
fn a_host_takes_more_ranks_than_the_machine_has_cores() {
    let ranks = std::thread::available_parallelism().unwrap().get() + 1;
    let hostfile = file_of("node2\n");
    let options = format!("--hostfile {} -np {ranks}", path(&hostfile));
    assert_eq!(placed(&Fabric::up(&[]), OpenMpi, &options), vec!["node2"; ranks]);
}

/// An address, since Hydra would ask DNS about a name.
#[test]
fn a_stranger_among_the_hosts_fails_the_job() {
    let fabric = Fabric::up(&[]);
    for library in [OpenMpi, Mpich] {
        let output = run(mpirun(&fabric, library, "-host node2,127.1.2.3").arg("hostname"));
        assert!(!output.status.success() && output.stderr.contains("no host named `127.1.2.3`"), "{output}");
        assert!(!output.stderr.contains("decoy"), "{output}");
    }
}

#[test]
fn a_batch_jobs_machines_are_left_alone() {
    let fabric = Fabric::up(&[]);
    let job = [
        ("SLURM_JOBID", "7"),
        ("SLURM_JOB_ID", "7"),
        ("SLURM_NODELIST", "localhost"),
        ("SLURM_NNODES", "1"),
        ("SLURM_TASKS_PER_NODE", "1"),
    ];
    for library in [OpenMpi, Mpich] {
        let output = run(mpirun(&fabric, library, "-host node2,node3").envs(job).arg("hostname"));
        assert_eq!(sorted_lines(output), ["node2", "node3"]);
    }
}
