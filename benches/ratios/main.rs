//! `make bench`: softib's speed, as ratios to other ways of moving the same bytes on this machine.
//!
//! A machine's speed drifts, a virtual machine's from one second to the next. So each round runs
//! softib and its peer back to back, briefly, and the figure is the median of the rounds' ratios.
//! Words on the command line choose the rows whose names contain one of them.

// The tests use the rest of their harness.
#[allow(dead_code, unused_imports)]
#[path = "../../tests/support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../../tests/vm/guest.rs"]
mod guest;

#[allow(dead_code)]
#[path = "../../tests/gateway/ethernet.rs"]
mod ethernet;

mod bring_up;
mod bystanders;
mod desk;
mod gateways;
mod guests;
mod layers;
mod mpi;
mod planning;
mod programs;
mod repair;
mod routers;
mod simulating;
mod startup;
mod table;

use std::env;
use std::process::ExitCode;

use mpi::Medium;
use programs::{Column, MIB, Programs};
use table::{Better, Row, Unit};

/// Odd, so that the median is a ratio that was measured.
const ROUNDS: usize = 9;

/// One of our figures, and the figure that it is judged beside. Both use the same statistic.
struct Pair {
    name: &'static str,
    ours: (&'static str, fn(&Programs) -> f64),
    beside: (&'static str, fn(&Programs) -> f64),
    unit: Unit,
    /// The needed ratio and the goal.
    targets: Option<[f64; 2]>,
}

const PAIRS: &[Pair] = &[
    Pair {
        name: "send_lat",
        ours: ("ib_send_lat, 8 B", |it| it.perftest("ib_send_lat", 8, 50_000, Column::MedianLatency)),
        beside: ("UCX tag_lat", |it| it.ucx_median_latency(8, 100_000)),
        unit: Unit::Microseconds,
        targets: Some([2.5, 1.5]),
    },
    Pair {
        name: "write_lat",
        ours: ("ib_write_lat, 8 B", |it| it.perftest("ib_write_lat", 8, 20_000, Column::MedianLatency)),
        beside: ("process_vm_writev", |it| it.vm_writev(8, 40_000).median),
        unit: Unit::Microseconds,
        targets: Some([1.3, 1.0]),
    },
    Pair {
        name: "write_bw",
        ours: ("ib_write_bw, 1 MiB", write_bandwidth),
        beside: ("UCX tag_bw", |it| it.ucx_message_rate(MIB, 2_000) * MIB as f64),
        unit: Unit::BytesPerSecond,
        targets: Some([0.95, 1.5]),
    },
    Pair {
        name: "write_rate",
        ours: ("ib_write_bw -s 8 -l 32", |it| {
            it.perftest("ib_write_bw -l 32", 8, 320_000, Column::MessageRate)
        }),
        beside: ("process_vm_writev", |it| 1e6 / it.vm_writev(8, 80_000).mean),
        unit: Unit::MessagesPerSecond,
        targets: Some([2.0, 3.0]),
    },
    Pair {
        name: "small_writes",
        ours: ("ib_write_bw, 8 B", |it| it.perftest("ib_write_bw", 8, 1_000_000, Column::MessageRate)),
        beside: ("UCX tag_bw", |it| it.ucx_message_rate(8, 1_000_000)),
        unit: Unit::MessagesPerSecond,
        targets: Some([0.2, 1.0]),
    },
    Pair {
        name: "small_reads",
        ours: ("ib_read_bw, 8 B", |it| it.perftest("ib_read_bw", 8, 1_000_000, Column::MessageRate)),
        beside: ("UCX tag_bw", |it| it.ucx_message_rate(8, 1_000_000)),
        unit: Unit::MessagesPerSecond,
        targets: Some([0.2, 1.0]),
    },
    Pair {
        name: "atomics",
        ours: ("ib_atomic_bw, 8 B", |it| it.perftest("ib_atomic_bw", 8, 1_000_000, Column::MessageRate)),
        beside: ("UCX tag_bw", |it| it.ucx_message_rate(8, 1_000_000)),
        unit: Unit::MessagesPerSecond,
        targets: Some([0.15, 0.5]),
    },
    Pair {
        name: "page_writes",
        ours: ("ib_write_bw, 4 KiB", |it| it.perftest("ib_write_bw", 4096, 300_000, Column::MessageRate)),
        beside: ("UCX tag_bw", |it| it.ucx_message_rate(4096, 300_000)),
        unit: Unit::MessagesPerSecond,
        targets: Some([0.3, 1.0]),
    },
    Pair {
        name: "event_lat",
        ours: ("ib_send_lat -e, 8 B", |it| it.perftest("ib_send_lat -e", 8, 5_000, Column::MedianLatency)),
        beside: ("a pipe", |it| it.pipe_latency()),
        unit: Unit::Microseconds,
        targets: Some([1.15, 1.0]),
    },
    Pair {
        name: "open_mpi_lat",
        ours: ("Open MPI ping-pong, 8 B", |it| it.open_mpi_latency(Medium::Fabric)),
        beside: ("Open MPI, shared memory", |it| it.open_mpi_latency(Medium::SharedMemory)),
        unit: Unit::Microseconds,
        targets: Some([2.5, 1.5]),
    },
    Pair {
        name: "job_all_to_all",
        ours: ("First all-to-all of 64 ranks", |it| it.first_all_to_all(64, Medium::Fabric)),
        beside: ("Open MPI, TCP", |it| it.first_all_to_all(64, Medium::Tcp)),
        unit: Unit::Seconds,
        targets: Some([1.0, 1.0]),
    },
    Pair {
        name: "job_strict",
        ours: ("An Open MPI job, --strict", |it| it.job_time(&["--strict"])),
        beside: ("The same, by default", |it| it.job_time(&[])),
        unit: Unit::Seconds,
        targets: Some([3.0, 1.5]),
    },
    Pair {
        name: "routed_lat",
        ours: ("ib_send_lat -R, 8 B, routed", |it| it.routed_latency(routers::FAR)),
        beside: ("The same, in one subnet", |it| it.routed_latency(routers::NEAR)),
        unit: Unit::Microseconds,
        targets: Some([1.1, 1.0]),
    },
    Pair {
        name: "routed_write",
        ours: ("A 1 MiB write, routed", |it| it.routed_write_time(routers::FAR)),
        beside: ("The same, in one subnet", |it| it.routed_write_time(routers::NEAR)),
        unit: Unit::Microseconds,
        targets: Some([1.1, 1.0]),
    },
    Pair {
        name: "tcp_lat",
        ours: ("ib_send_lat, 8 B, mean", |it| it.perftest("ib_send_lat", 8, 50_000, Column::MeanLatency)),
        beside: ("qperf tcp_lat", |it| it.qperf("tcp_lat", 8) / 1e3),
        unit: Unit::Microseconds,
        targets: None,
    },
    Pair {
        name: "tcp_bw",
        ours: ("ib_write_bw, 1 MiB", write_bandwidth),
        beside: ("qperf tcp_bw", |it| it.qperf("tcp_bw", MIB)),
        unit: Unit::BytesPerSecond,
        targets: None,
    },
    Pair {
        name: "osu_latency_shm",
        ours: ("osu_latency, 8 B", |it| it.osu_latency(Medium::Fabric)),
        beside: ("MVAPICH, shared memory", |it| it.osu_latency(Medium::SharedMemory)),
        unit: Unit::Microseconds,
        targets: Some([3.0, 2.0]),
    },
    Pair {
        name: "osu_bw_shm",
        ours: ("osu_bw, 1 MiB", |it| it.osu_bandwidth(Medium::Fabric)),
        beside: ("MVAPICH, shared memory", |it| it.osu_bandwidth(Medium::SharedMemory)),
        unit: Unit::BytesPerSecond,
        targets: Some([0.9, 1.0]),
    },
    Pair {
        name: "osu_latency_tcp",
        ours: ("osu_latency, 8 B", |it| it.osu_latency(Medium::Fabric)),
        beside: ("MVAPICH, TCP", |it| it.osu_latency(Medium::Tcp)),
        unit: Unit::Microseconds,
        targets: None,
    },
    Pair {
        name: "osu_bw_tcp",
        ours: ("osu_bw, 1 MiB", |it| it.osu_bandwidth(Medium::Fabric)),
        beside: ("MVAPICH, TCP", |it| it.osu_bandwidth(Medium::Tcp)),
        unit: Unit::BytesPerSecond,
        targets: None,
    },
    Pair {
        name: "rsockets",
        ours: ("rstream, 64 B", |it| it.rstream(true)),
        beside: ("rstream, TCP loopback", |it| it.rstream(false)),
        unit: Unit::Microseconds,
        targets: Some([1.0, 1.0]),
    },
    Pair {
        name: "sdp_lat",
        ours: ("qperf sdp_lat", |_| layers::qperf("sdp_lat") / 1e3),
        beside: ("qperf tcp_lat, IPoIB", |_| layers::qperf("tcp_lat") / 1e3),
        unit: Unit::Microseconds,
        targets: Some([0.5, 0.5]),
    },
    Pair {
        name: "sdp_bw",
        ours: ("qperf sdp_bw", |_| layers::qperf("sdp_bw")),
        beside: ("qperf tcp_bw, IPoIB", |_| layers::qperf("tcp_bw")),
        unit: Unit::BytesPerSecond,
        targets: Some([1.0, 1.0]),
    },
    Pair {
        name: "ip_connected",
        ours: ("iperf3, IPoIB connected", |_| layers::iperf3("connected", "node9")),
        beside: ("iperf3, veth", |_| layers::iperf3_over_veth()),
        unit: Unit::BytesPerSecond,
        targets: Some([0.25, 0.5]),
    },
    Pair {
        name: "ip_datagram",
        ours: ("iperf3, IPoIB datagram", |_| layers::iperf3("datagram", "node9")),
        beside: ("iperf3, veth", |_| layers::iperf3_over_veth()),
        unit: Unit::BytesPerSecond,
        targets: None,
    },
    Pair {
        name: "gateway_1500",
        ours: ("ib_write_bw between gateways, MTU 1500", |_| gateways::write_bandwidth(1500)),
        beside: ("iperf3, the same veth", |_| gateways::tcp_bandwidth(1500)),
        unit: Unit::BytesPerSecond,
        targets: Some([0.5, 1.0]),
    },
    Pair {
        name: "gateway_4200",
        ours: ("ib_write_bw between gateways, MTU 4200", |_| gateways::write_bandwidth(4200)),
        beside: ("iperf3, the same veth", |_| gateways::tcp_bandwidth(4200)),
        unit: Unit::BytesPerSecond,
        targets: Some([0.5, 1.0]),
    },
    Pair {
        name: "ip_eoib",
        ours: ("iperf3, EoIB", |_| layers::iperf3("datagram", "node9-eoib0")),
        beside: ("iperf3, veth", |_| layers::iperf3_over_veth()),
        unit: Unit::BytesPerSecond,
        targets: None,
    },
];

fn write_bandwidth(programs: &Programs) -> f64 {
    programs.perftest("ib_write_bw", MIB, 2_000, Column::MessageRate) * MIB as f64
}

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let names: Vec<_> = PAIRS
        .iter()
        .map(|pair| pair.name)
        .chain(bystanders::NAMES)
        .chain(guests::NAMES)
        .chain(planning::NAMES)
        .chain(["sim", "startup", "selene", "subnet_3456", "subnet_11664", "subnet_40000"])
        .chain(["repair_648", "repair_11664"])
        .collect();
    if !names.iter().any(|name| chosen(name)) {
        eprintln!("no row matches; the rows are {}", names.join(", "));
        return ExitCode::from(2);
    }

    let mut rows = vec![];
    let pairs: Vec<_> = PAIRS.iter().filter(|pair| chosen(pair.name)).collect();
    if !pairs.is_empty() {
        let Some(programs) = Programs::start() else {
            eprintln!("the benchmark needs two CPUs, one for each end");
            return ExitCode::from(2);
        };
        rows.extend(pairs.iter().map(|pair| pair.measure(&programs)));
        let _watcher = programs.watch();
        // These rows have fabrics of their own.
        let is_apart = |pair: &Pair| {
            ["gateway_", "ip_", "job_", "routed_", "sdp_"].iter().any(|start| pair.name.starts_with(start))
        };
        let bounded = pairs.iter().filter(|pair| pair.targets.is_some() && !is_apart(pair));
        let bounded = bounded.map(|pair| pair.measure(&programs));
        rows.extend(bounded.map(|row| Row { ours: format!("{}, watched", row.ours), ..row }));
    }
    rows.extend(bystanders::rows(chosen));
    rows.extend(planning::rows(chosen));
    rows.extend(guests::rows(chosen));
    let mut limits = Vec::from_iter(chosen(guests::BOOT).then(guests::boot));
    if chosen("startup") {
        limits.push(startup::empty_run());
    }
    if chosen("selene") {
        limits.extend(startup::selene());
    }
    for (hosts, radix) in [(3_456, 24), (11_664, 36)] {
        if chosen(&format!("subnet_{hosts}")) {
            rows.extend(bring_up::beside_opensm(hosts, radix));
        }
    }
    if chosen("subnet_40000") {
        limits.extend(bring_up::largest());
    }
    limits.extend(chosen("repair_648").then(repair::small));
    rows.extend(chosen("repair_11664").then(repair::beside_opensm).flatten());
    if chosen("sim") {
        limits.extend(simulating::limits());
    }
    table::print(&rows, &limits);
    ExitCode::SUCCESS
}

impl Pair {
    fn measure(&self, programs: &Programs) -> Row {
        let (ours, beside) = (self.ours.1, self.beside.1);
        let rounds = take_turns(self.name, self.unit, || ours(programs), || beside(programs));
        let better = if matches!(self.unit, Unit::Microseconds | Unit::Seconds) {
            Better::Lower
        } else {
            Better::Higher
        };
        Row {
            ours: self.ours.0.to_owned(),
            beside: self.beside.0,
            unit: self.unit,
            better,
            targets: self.targets,
            rounds,
        }
    }
}

/// Our figure and the peer's, in each round.
fn take_turns(name: &str, unit: Unit, ours: impl Fn() -> f64, beside: impl Fn() -> f64) -> Vec<(f64, f64)> {
    let round = |round| {
        // Each goes first in turn, so that neither always inherits the other's caches and clock rate.
        let (ours, beside) = if round % 2 == 1 {
            (ours(), beside())
        } else {
            let beside = beside();
            (ours(), beside)
        };
        eprintln!("{name} {round}/{ROUNDS}: {} beside {}", unit.show(ours), unit.show(beside));
        (ours, beside)
    };
    (1..=ROUNDS).map(round).collect()
}
