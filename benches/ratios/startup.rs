//! What it costs to start a fabric.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Instant;

use crate::ROUNDS;
use crate::support::report::values;
use crate::support::{Sandbox, run, shared};
use crate::table::{Limit, Unit, median};

pub fn empty_run() -> Limit {
    let sandbox = Sandbox::new();
    let times = (0..ROUNDS).map(|_| seconds(&mut sandbox.softib(&["run", "--", "true"])));
    Limit { what: "softib run -- true", unit: Unit::Seconds, measured: median(times), under: 0.1 }
}

/// NVIDIA's Selene has 666 switches and 4,341 adapters.
pub fn selene() -> Vec<Limit> {
    let Some(file) = shared::cluster(shared::SELENE) else { return vec![] };
    let (times, peaks): (Vec<_>, Vec<_>) = (0..5).map(|_| time_and_peak_memory(file.as_ref())).unzip();
    vec![
        Limit { what: "softib up, Selene", unit: Unit::Seconds, measured: median(times), under: 3.0 },
        Limit { what: "its daemon's peak memory", unit: Unit::Bytes, measured: median(peaks), under: 300e6 },
    ]
}

/// From `softib up` to subnet up, in seconds, and the daemon's memory in bytes.
pub fn time_and_peak_memory(fabric: &OsStr) -> (f64, f64) {
    let sandbox = Sandbox::new();
    let time = seconds(sandbox.softib(&["up"]).arg(fabric));
    let status = run(&mut sandbox.softib(&["status", "--json"])).success().json();
    assert_eq!(status["subnet_up"], true);
    // The high-water mark includes the shared memory that the daemon has filled.
    let process = fs::read_to_string(format!("/proc/{}/status", status["pid"])).unwrap();
    let kib: f64 = values(&process, "VmHWM")[0].trim_end_matches(" kB").parse().unwrap();
    (time, kib * 1024.0)
}

/// The harness makes files for a command's output, which would be timed too.
pub fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.output().unwrap();
    let time = start.elapsed();
    assert!(output.status.success(), "{command:?}: {output:?}");
    time.as_secs_f64()
}
