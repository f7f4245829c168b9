//! From a file to a subnet that is up, beside OpenSM on ibsim.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use crate::startup::time_and_peak_memory;
use crate::support::{Process, command, run};
use crate::table::{Better, Limit, Row, Unit};

/// OpenSM takes up to minutes, so it runs once, with our rounds on both sides of it.
const ROUNDS_BEFORE: usize = 3;
const ROUNDS_AFTER: usize = 2;
const OPENSM_LIMIT: Duration = Duration::from_secs(900);

/// Time and peak memory for a full three-level fat tree. Both sides read the same file.
pub fn beside_opensm(hosts: u32, radix: u32) -> Vec<Row> {
    let Some(shared) = env::var_os("SOFTIB_SHARED").filter(|folder| !folder.is_empty()) else {
        eprintln!("subnet_{hosts}: skipped, as SOFTIB_SHARED is not set");
        return vec![];
    };
    let (tools, folder) = (Path::new(&shared).join("tools"), tempfile::tempdir().unwrap());
    let file = folder.path().join("fabric.txt");
    let shape = format!("fattree --levels 3 --hosts {hosts} --radix {radix}");
    fs::write(
        &file,
        run(command("python3").arg(tools.join("topo.py")).args(shape.split(' '))).success().stdout,
    )
    .unwrap();

    let mut ours: Vec<_> = (0..ROUNDS_BEFORE).map(|_| time_and_peak_memory(file.as_os_str())).collect();
    let (time, memory) = opensm_on_ibsim(&tools, &file, &folder.path().join("opensm"));
    ours.extend((0..ROUNDS_AFTER).map(|_| time_and_peak_memory(file.as_os_str())));
    vec![
        Row {
            ours: format!("softib up, {hosts} hosts"),
            beside: "OpenSM (ftree) on ibsim",
            unit: Unit::Seconds,
            better: Better::Sooner,
            targets: Some([20.0, 100.0]),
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

/// The time is ibsim's to load the file, and OpenSM's to bring the subnet up, without its dumps.
fn opensm_on_ibsim(tools: &Path, file: &Path, folder: &Path) -> (f64, f64) {
    let mut baseline = command("bash");
    baseline.arg(tools.join("opensm-baseline.sh")).arg(file).arg("ftree").arg(folder);
    baseline.env("DUMPS", "0").env("LIMIT", OPENSM_LIMIT.as_secs().to_string());
    let report = Process::spawn(&mut baseline).wait_within(2 * OPENSM_LIMIT).success().json();
    eprintln!("OpenSM: {report}");
    assert_eq!(report["engine_used"], "ftree");
    let figure = |key: &str| report[key].as_f64().unwrap_or_else(|| panic!("no {key}: {report}"));
    let mebibytes = figure("peak_rss_mb") + figure("ibsim_rss_mb");
    (figure("ibsim_load_cpu_s") + figure("up_wall_s"), mebibytes * 1024.0 * 1024.0)
}

/// Near the most that 49,151 LIDs allow. It only has to come up, so the bounds are generous.
pub fn largest() -> [Limit; 2] {
    let (time, memory) = time_and_peak_memory("fat-tree:hosts=40000,radix=56".as_ref());
    [
        Limit { what: "softib up, 40000 hosts", unit: Unit::Seconds, measured: time, under: 60.0 },
        Limit { what: "its daemon's peak memory", unit: Unit::Bytes, measured: memory, under: 4e9 },
    ]
}
