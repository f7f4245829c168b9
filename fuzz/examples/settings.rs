//! Scenarios and OpenSM's files. Each input is given to every reader.

#![no_main]

#[path = "../../src/faults/commands.rs"]
mod commands;
#[path = "../../src/faults/scenario.rs"]
mod scenario;

use softib_fuzz::assert_printable;
use softib_sm::config::{Config, QosPolicy, Roots, read_partitions};

/// `scenario` takes it from the module above.
const DEFAULT_SEED: u64 = 1;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match scenario::read(bytes) {
        Ok(scenario) => {
            assert!(!scenario.steps.is_empty() && scenario.steps.is_sorted_by_key(|step| step.line));
            let from_windows = String::from_utf8_lossy(bytes).replace('\n', "\r\n");
            assert_eq!(scenario::read(format!("\u{feff}{from_windows}").as_bytes()).unwrap(), scenario);
        }
        Err(error) => assert_printable(error),
    }
    match Config::read_options(bytes) {
        Ok(options) => options.warnings.iter().for_each(assert_printable),
        Err(error) => assert_printable(error),
    }
    let partitions = read_partitions(bytes).map(|it| it.1);
    for read in [partitions, Roots::read(bytes).map(|it| it.1), QosPolicy::read(bytes).map(|it| it.1)] {
        match read {
            Ok(warnings) => warnings.iter().for_each(assert_printable),
            Err(error) => assert_printable(error),
        }
    }
});
