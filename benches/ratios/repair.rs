//! From a pulled cable to repaired tables, beside OpenSM on ibsim.

use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::desk::Desk;
use crate::support::simulator::Simulator;
use crate::support::{Fabric, Process, run};
use crate::table::{Better, Limit, Row, Unit, median};

const OPENSM_LIMIT: Duration = Duration::from_secs(900);

/// A switch's GUID, and one of its ports.
type Cable = (String, u64);

/// Pulls the first uplink on a route across the fabric, and times the whole command, which returns once the
/// manager has loaded every table.
fn ours(fabric: &Fabric, rounds: usize) -> (Vec<f64>, Cable) {
    let softib = |words: &[&str]| run(&mut fabric.softib(words)).success();
    let hosts = softib(&["hosts"]).stdout;
    let (first, last) = (hosts.lines().next().unwrap(), hosts.lines().last().unwrap());
    let uplink = || {
        let hop: Value = softib(&["path", last, first, "--json"]).json()["hops"][0].take();
        (hop["guid"].as_str().unwrap().to_owned(), hop["out_port"].as_u64().unwrap())
    };
    let cable = uplink();
    let end = format!("{}:{}", cable.0, cable.1);
    let round = |_| {
        let start = Instant::now();
        assert!(fabric.softib(&["link", "down", &end]).output().unwrap().status.success());
        let time = start.elapsed().as_secs_f64();
        assert_ne!(uplink(), cable);
        softib(&["link", "up", &end]);
        time
    };
    ((0..rounds).map(round).collect(), cable)
}

pub fn small() -> Limit {
    let (times, _) = ours(&Fabric::up(&["fat-tree:hosts=648,radix=36"]), 21);
    Limit { what: "softib link down, 648 hosts", unit: Unit::Seconds, measured: median(times), under: 0.05 }
}

/// Both sides read the same file, and lose the same cable.
pub fn beside_opensm() -> Option<Row> {
    let desk = Desk::new("repair_11664")?;
    let file = desk.fat_tree(11_664, 36);
    let (times, (switch, port)) = ours(&Fabric::up(&[file.to_str().unwrap()]), 5);

    let (input, mut console) = std::io::pipe().unwrap();
    let ibsim = Simulator::start(&std::fs::read(&file).unwrap(), Some(input));
    let opensm = ibsim.opensm_with(None, &["-R", "ftree", "-s", "0"]);
    wait_for_sweeps(&opensm, 1);
    let start = Instant::now();
    writeln!(console, "Unlink \"S-{}\"[{port}]", &switch[2..]).unwrap();
    wait_for_sweeps(&opensm, 2);
    let time = start.elapsed().as_secs_f64();
    let log = opensm.stdout();
    eprintln!("OpenSM: {}", log.lines().rfind(|line| line.contains("tables configured")).unwrap());
    Some(Row {
        ours: "softib link down, 11664 hosts".to_owned(),
        beside: "OpenSM (ftree) on ibsim",
        unit: Unit::Seconds,
        better: Better::Sooner,
        targets: Some([20.0, 20.0]),
        rounds: times.into_iter().map(|ours| (ours, time)).collect(),
    })
}

fn wait_for_sweeps(opensm: &Process, count: usize) {
    let start = Instant::now();
    while opensm.stdout().matches("-> SUBNET UP").count() < count {
        assert!(!opensm.has_ended() && start.elapsed() < OPENSM_LIMIT, "{opensm}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
