//! A folder in which to run the shared folder's scripts: one writes fat trees, and one times OpenSM on ibsim.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, command, run, shared};

const OPENSM_LIMIT: Duration = Duration::from_secs(900);

pub struct Desk {
    pub shared: PathBuf,
    folder: TempDir,
}

impl Desk {
    /// Says so if `row` must be skipped.
    pub fn new(row: &str) -> Option<Self> {
        let shared = shared::folder().or_else(|| {
            eprintln!("so there is no row {row}");
            None
        })?;
        Some(Self { shared, folder: tempfile::tempdir().unwrap() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file of a full three-level tree.
    pub fn fat_tree(&self, hosts: u32, radix: u32) -> PathBuf {
        let shape = format!("fattree --levels 3 --hosts {hosts} --radix {radix}");
        let text = run(command("python3").arg(self.shared.join("tools/topo.py")).args(shape.split(' ')))
            .success()
            .stdout;
        fs::write(self.path("fabric.txt"), text).unwrap();
        self.path("fabric.txt")
    }

    /// The script's report. It fails if OpenSM falls back to another engine.
    pub fn opensm(&self, file: &Path, engine: &str, dumps_tables: bool) -> Value {
        let mut baseline = command("bash");
        baseline
            .arg(self.shared.join("tools/opensm-baseline.sh"))
            .arg(file)
            .arg(engine)
            .arg(self.folder.path());
        baseline
            .env("DUMPS", u8::from(dumps_tables).to_string())
            .env("LIMIT", OPENSM_LIMIT.as_secs().to_string());
        let report = Process::spawn(&mut baseline).wait_within(2 * OPENSM_LIMIT).success().json();
        eprintln!("OpenSM: {report}");
        assert_eq!(report["engine_used"], engine);
        report
    }
}

pub fn figure(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("no {key}: {report}"))
}
