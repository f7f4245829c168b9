//! The system's OpenSM, on a host of a fabric.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::support::{Fabric, Process, file_of, path, run, wait_until};

pub const CACHE: &str = "/var/cache/opensm";

/// Killed on drop.
pub struct OpenSm {
    pub process: Process,
    log: NamedTempFile,
    _config: NamedTempFile,
}

impl OpenSm {
    /// Starts it with these lines of `opensm.conf` and these arguments, and does not wait.
    pub fn start(fabric: &Fabric, host: &str, config: &str, arguments: &[&str]) -> Self {
        assert_cache_is_private(fabric.on(host, &[]));
        let (log, config) = (file_of(""), file_of(&format!("force_log_flush TRUE\n{config}\n")));
        let mut command = fabric.on(host, &["opensm", "-F", path(&config), "-f", path(&log)]);
        Self { process: Process::spawn(command.args(arguments)), log, _config: config }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, phrase: &str) {
        wait_until(&format!("OpenSM logs {phrase:?}"), || {
            assert!(!self.process.has_ended(), "{}", self.process);
            self.log().contains(phrase)
        });
    }

    /// OpenSM numbers each error that it logs, as in `ERR 3113`.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let log = self.log();
        let errors: Vec<_> = log.lines().filter(|line| line.contains(" ERR ")).collect();
        assert!(errors.is_empty(), "OpenSM logged errors: {errors:#?}");
    }
}

impl Drop for OpenSm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- end of OpenSM's log\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

/// Only looks, so that a fault in softib stops a test before OpenSM can write the machine's own files.
#[track_caller]
pub fn assert_cache_is_private(mut on_host: Command) {
    let seen = run(on_host.args(["stat", "--format=%d %i", CACHE])).success().stdout;
    let machines = fs::metadata(CACHE).map(|folder| format!("{} {}", folder.dev(), folder.ino()));
    assert_ne!(Some(seen.trim()), machines.ok().as_deref(), "a host sees the machine's own {CACHE}");
}
