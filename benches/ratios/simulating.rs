//! The simulator on the work for which htsim's cost is known: a permutation on a three-level tree.
//!
//! Every figure is for the whole command, which also makes the fabric and its tables.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::desk::figure;
use crate::support::{Process, SOFTIB, command, shared};
use crate::table::{Limit, Unit, median};

const YARDSTICK: &str = "fat-tree:hosts=1024,radix=16,levels=3";
const TEN_TIMES: &str = "fat-tree:hosts=10240,radix=36,levels=3";
const ROUNDS: usize = 5;

pub fn limits() -> Vec<Limit> {
    let limit = |what, unit, measured, under| Limit { what, unit, measured, under };
    let [small, large] = [YARDSTICK, TEN_TIMES].map(instructions);
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| [YARDSTICK, TEN_TIMES].map(|fabric| Cost::of(fabric.as_ref()))).collect();
    let middle = |figure: fn(&[Cost; 2]) -> f64| median(rounds.iter().map(figure));
    let mut limits = vec![
        limit("softib sim, instructions a packet-hop (htsim: 5275)", Unit::Count, small, 500.0),
        limit("its processor time (htsim: 19200 ms)", Unit::Seconds, middle(|it| it[0].seconds), 19.2),
        limit("its peak memory", Unit::Bytes, middle(|it| it[0].bytes), 60.0 * 1048576.0),
        limit("at ten times the hosts, instructions a packet-hop", Unit::Ratio, large / small, 2.0),
        limit(
            "and time a packet-hop",
            Unit::Ratio,
            middle(|[small, large]| large.seconds / large.hops / (small.seconds / small.hops)),
            2.0,
        ),
        limit("its peak memory", Unit::Bytes, middle(|it| it[1].bytes), 600.0 * 1048576.0),
    ];
    if let Some(file) = shared::cluster(shared::SELENE) {
        let selene = Cost::of(Path::new(&file));
        limits.push(limit("softib sim, Selene", Unit::Seconds, selene.seconds, 60.0));
        limits.push(limit("its peak memory", Unit::Bytes, selene.bytes, 600.0 * 1048576.0));
    }
    limits
}

struct Cost {
    hops: f64,
    seconds: f64,
    bytes: f64,
}

impl Cost {
    fn of(fabric: &Path) -> Self {
        let (hops, report) = simulate(command("time").args(["-f", "%U %S %M"]), fabric);
        let figures: Vec<f64> =
            report.lines().last().unwrap().split(' ').map(|word| word.parse().unwrap()).collect();
        Self { hops, seconds: figures[0] + figures[1], bytes: 1024.0 * figures[2] }
    }
}

/// For each packet-hop.
fn instructions(fabric: &str) -> f64 {
    let options = ["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"];
    let (hops, report) = simulate(command("valgrind").args(options), fabric.as_ref());
    let total = report.lines().find_map(|line| Some(line.split_once("refs:")?.1.trim().replace(',', "")));
    total.unwrap().parse::<f64>().unwrap() / hops
}

/// Returns the packet-hops, and what the measuring tool said.
fn simulate(tool: &mut Command, fabric: &Path) -> (f64, String) {
    tool.args([SOFTIB, "sim", "--traffic", "permutation", "--size", "2000000", "--json"]).arg(fabric);
    let output = Process::spawn(tool).wait_within(Duration::from_secs(600)).success();
    (figure(&output.json(), "packet_hops"), output.stderr)
}
