//! A folder to work in, and the independent judge of tables.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Output, SOFTIB, command, run};

/// Commands run in it, so files go by their bare names.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Runs a line of words, in which `softib` is the one under test.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        let mut words = line.split(' ');
        let program = words.next().filter(|&word| word != "softib").unwrap_or(SOFTIB);
        run(command(program).args(words).current_dir(self.0.path()))
    }

    /// Makes a file of the shared folder's appear under a name.
    pub fn link(&self, name: &str, target: &Path) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    /// Runs one of the shared folder's scripts.
    #[track_caller]
    pub fn script(&self, shared: &Path, line: &str) -> Output {
        let (script, arguments) = line.split_once(' ').unwrap();
        run(super::shared::script(shared, script).args(arguments.split(' ')).current_dir(self.0.path()))
    }
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}
