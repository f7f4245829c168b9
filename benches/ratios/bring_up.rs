//! From a file to a subnet that is up, beside OpenSM on ibsim.

use crate::desk::{Desk, figure};
use crate::startup::time_and_peak_memory;
use crate::table::{Better, Limit, Row, Unit};

/// OpenSM takes up to minutes, so it runs once, with our rounds on both sides of it.
const ROUNDS_BEFORE: usize = 3;
const ROUNDS_AFTER: usize = 2;

/// Time and peak memory for a full three-level fat tree. Both sides read the same file.
pub fn beside_opensm(hosts: u32, radix: u32) -> Vec<Row> {
    let Some(desk) = Desk::new(&format!("subnet_{hosts}")) else { return vec![] };
    let file = desk.fat_tree(hosts, radix);
    let mut ours: Vec<_> = (0..ROUNDS_BEFORE).map(|_| time_and_peak_memory(file.as_os_str())).collect();
    let report = desk.opensm(&file, "ftree", false);
    // The time is ibsim's to load the file, and OpenSM's to bring the subnet up, without its dumps.
    let time = figure(&report, "ibsim_load_cpu_s") + figure(&report, "up_wall_s");
    let memory = (figure(&report, "peak_rss_mb") + figure(&report, "ibsim_rss_mb")) * 1024.0 * 1024.0;
    ours.extend((0..ROUNDS_AFTER).map(|_| time_and_peak_memory(file.as_os_str())));
    vec![
        Row {
            ours: format!("softib up, {hosts} hosts"),
            beside: "OpenSM (ftree) on ibsim",
            unit: Unit::Seconds,
            better: Better::Sooner,
            targets: Some([60.0, 100.0]),
            rounds: ours.iter().map(|ours| (ours.0, time)).collect(),
        },
        Row {
            ours: "its daemon's peak memory".to_owned(),
            beside: "OpenSM and ibsim",
            unit: Unit::Bytes,
            better: Better::Lower,
            targets: Some([0.5, 0.5]),
            rounds: ours.iter().map(|ours| (ours.1, memory)).collect(),
        },
    ]
}

/// Near the most that 49,151 LIDs allow. It only has to come up, so the bounds are generous.
pub fn largest() -> [Limit; 2] {
    let (time, memory) = time_and_peak_memory("fat-tree:hosts=40000,radix=56".as_ref());
    [
        Limit { what: "softib up, 40000 hosts", unit: Unit::Seconds, measured: time, under: 60.0 },
        Limit { what: "its daemon's peak memory", unit: Unit::Bytes, measured: memory, under: 4e9 },
    ]
}
