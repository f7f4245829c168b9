//! A container, made of new namespaces, with real limits. `scripts/contain.sh` names them.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Output, SOFTIB, command, run};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/containers/scripts");

/// What an ordinary strict container has, but for its paths.
pub const STRICT: &str =
    "small_shm small_lock_limit few_descriptors no_home noexec read_only_root nameless_user";

pub struct Container {
    limits: String,
    programs: Vec<String>,
    stage: TempDir,
}

impl Container {
    pub fn with(limits: &str) -> Self {
        let scripts = ["stock.sh", "leaves_nothing.sh"].map(|name| format!("{SCRIPTS}/{name}"));
        let programs = scripts.into_iter().chain([SOFTIB.to_owned()]).collect();
        Self { limits: limits.to_owned(), programs, stage: TempDir::new().unwrap() }
    }

    pub fn with_every_limit() -> Self {
        Self::with(&format!("{STRICT} long_paths odd_paths"))
    }

    /// Puts a program on the container's `PATH`.
    pub fn holding(mut self, program: String) -> Self {
        self.programs.push(program);
        self
    }

    /// Starts the container, with `words` as its first process. Everything in it ends with that.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut unshare = command("unshare");
        unshare.args(["--map-root-user", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]);
        unshare.arg(format!("{SCRIPTS}/contain.sh")).arg(self.stage.path()).arg(&self.limits);
        unshare.args(&self.programs).arg("--").args(words);
        unshare
    }

    /// Runs a script, which must succeed and leave no file behind.
    #[track_caller]
    pub fn script(&self, script: &str) -> Output {
        run(&mut self.command(&["leaves_nothing.sh", "sh", "-ec", script])).success()
    }
}

/// Fails the test unless `stock.sh` ran to its end, and softib and the loader had nothing to say.
#[track_caller]
pub fn assert_stock_passed(output: &Output) {
    assert_eq!(output.stdout.matches("passed: ").count(), 5, "{output}");
    assert!(!output.stderr.contains("softib") && !output.stdout.contains("invalid data"), "{output}");
}
