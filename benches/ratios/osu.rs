//! MVAPICH's OSU benchmarks, with one rank on each of the two CPUs.

use crate::programs::{MIB, Programs};
use crate::support::library::{Library, osu};
use crate::support::run;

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

        let received = || self.fabric.port("node9 hca0", 1).rcv_bytes;
        let before = received();
        let report = run(&mut command).success();
        let counted = received() - before;
        assert_eq!(
            counted >= size * iterations,
            medium == Medium::Fabric,
            "{counted} bytes crossed: {report}"
        );
        let figure = report.stdout.split_whitespace().next_back().and_then(|figure| figure.parse().ok());
        figure.unwrap_or_else(|| panic!("no figure: {report}"))
    }
}
