//! MVAPICH's OSU benchmarks and a ping-pong under Open MPI, with one rank on each of the two CPUs.

use std::process::Command;
use std::time::Instant;

use crate::programs::{MIB, Programs};
use crate::support::job::{Job, mpirun, received};
use crate::support::library::{Library, osu};
use crate::support::{Fabric, run};

/// What lies between the two ranks.
#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Fabric,
    SharedMemory,
    Tcp,
}

impl Programs {
    /// The mean of half a round trip with 8 bytes, in microseconds.
    pub fn osu_latency(&self, medium: Medium) -> f64 {
        self.osu("osu_latency", medium, 8, if medium == Medium::Tcp { 10_000 } else { 200_000 })
    }

    /// Bytes a second, in messages of 1 MiB.
    pub fn osu_bandwidth(&self, medium: Medium) -> f64 {
        self.osu("osu_bw", medium, MIB, 40) * 1e6
    }

    /// As [`Self::osu_latency`], over the fabric or over Open MPI's own shared memory.
    pub fn open_mpi_latency(&self, medium: Medium) -> f64 {
        const TRIPS: u64 = 200_000;
        let mut command = self.fabric.on("node1", &[&Library::OpenMpi.mpirun(), "--bind-to", "none", "-H"]);
        match medium {
            Medium::Fabric => command.arg("node1,node9"),
            _ => command.args(["node9:2", "--mca", "pml", "ob1", "--mca", "btl", "vader,self"]),
        };
        command.arg(Library::OpenMpi.build("mpi_lat", "../benches/ratios/mpi_lat.c"));
        self.last_figure(
            command.args([&self.client_cpu, &self.server_cpu, &TRIPS.to_string()]),
            medium,
            8 * TRIPS,
        )
    }

    /// The whole of a job that checks point-to-point, collective and one-sided results, in seconds.
    pub fn job_time(&self, fabric_options: &[&str]) -> f64 {
        let (fabric, library) = (Fabric::up(fabric_options), Library::OpenMpi);
        let (_built, start) = (library.check(), Instant::now());
        Job::check(&fabric, library, "-H node1,node9").assert_crossed(&["node1", "node9"]);
        start.elapsed().as_secs_f64()
    }

    /// The first `MPI_Alltoall` between so many hosts, which makes every connection, in seconds.
    pub fn first_all_to_all(&self, hosts: u32, medium: Medium) -> f64 {
        let fabric = Fabric::up(&[&format!("fat-tree:hosts={hosts}")]);
        let tcp = if medium == Medium::Tcp { "--mca pml ob1 --mca btl tcp,self" } else { "" };
        let mut command =
            mpirun(&fabric, Library::OpenMpi, &format!("{tcp} -H {}", fabric.hosts().join(",")));
        let report = run(command.arg(Library::OpenMpi.build("all_to_all", "mpi/all_to_all.c"))).success();
        let has_crossed =
            received(&fabric).get("node9").is_some_and(|bytes| *bytes > u64::from(hosts) * 4096);
        assert_eq!(has_crossed, medium == Medium::Fabric, "{report}");
        report.stdout.trim().parse().unwrap_or_else(|_| panic!("no figure: {report}"))
    }

    fn osu(&self, benchmark: &str, medium: Medium, size: u64, iterations: u64) -> f64 {
        let mut command = self.fabric.on("node1", &[&Library::Mvapich.mpirun(), "-hosts"]);
        match medium {
            Medium::Fabric => command.arg("node1,node9"),
            // With no adapter to poll, so that the peer runs at its best.
            Medium::SharedMemory => command.arg("node9:2").env("UCX_TLS", "sm,self"),
            Medium::Tcp => command.arg("node1,node9").env("UCX_TLS", "tcp,self"),
        };
        let options = format!("-m {size}:{size} -i {iterations} -x {}", iterations / 10);
        for (before, cpu) in [(None, &self.client_cpu), (Some(":"), &self.server_cpu)] {
            command.args(before).args(["-n", "1", "taskset", "-c", cpu]);
            command.arg(osu(&format!("pt2pt/{benchmark}"))).args(options.split(' '));
        }
        self.last_figure(&mut command, medium, size * iterations)
    }

    /// Runs a job, and checks that its bytes crossed the fabric only if they were meant to.
    fn last_figure(&self, command: &mut Command, medium: Medium, bytes: u64) -> f64 {
        let received = || self.fabric.port("node9 hca0", 1).rcv_bytes;
        let before = received();
        let report = run(command).success();
        let counted = received() - before;
        assert_eq!(counted >= bytes, medium == Medium::Fabric, "{counted} bytes crossed: {report}");
        let figure = report.stdout.split_whitespace().next_back().and_then(|figure| figure.parse().ok());
        figure.unwrap_or_else(|| panic!("no figure: {report}"))
    }
}
