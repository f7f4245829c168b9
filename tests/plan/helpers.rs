//! A folder to work in, and the independent judge of tables.

use std::path::{Path, PathBuf};
use std::{env, fs};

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
        // The system's numpy is not for a python3 that comes earlier on PATH.
        let has_numpy = run(command("python3").args(["-c", "import numpy"])).status.success();
        let (script, arguments) = line.split_once(' ').unwrap();
        let mut python = command(if has_numpy { "python3" } else { "/usr/bin/python3" });
        run(python
            .arg(shared.join("tools").join(script))
            .args(arguments.split(' '))
            .current_dir(self.0.path()))
    }
}

/// The folder of real clusters' files and of `lftcheck.py`, if there is one.
pub fn shared() -> Option<PathBuf> {
    env::var_os("SOFTIB_SHARED").map(PathBuf::from)
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
}
