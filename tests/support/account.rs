//! Runs softib without privilege, even when the tests run as root.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::support::{SOFTIB, Sandbox, run};

/// The id of the user `nobody`, and of its group.
pub const NOBODY: u32 = 65534;

/// A user, with a sandbox of their own.
pub struct Account {
    pub sandbox: Sandbox,
    /// For `nobody` only, who may not be able to reach the checkout: a folder with a copy of softib.
    reachable: Option<TempDir>,
    scratch: OnceLock<TempDir>,
    /// The words that come before each command.
    entrance: Vec<String>,
}

impl Account {
    pub fn current() -> Self {
        Self { sandbox: Sandbox::new(), reachable: None, scratch: OnceLock::new(), entrance: Vec::new() }
    }

    /// The current user, whose commands all run behind another, such as `nsenter`.
    pub fn behind(entrance: Vec<String>) -> Self {
        let mut account = Self::current();
        account.entrance = entrance;
        account
    }

    /// `nobody` if the tests run as root, else the current user.
    pub fn ordinary() -> Self {
        let mut account = Self::current();
        if geteuid().is_root() {
            chown(account.sandbox.runtime_dir(), Some(NOBODY), Some(NOBODY)).unwrap();
            account.reachable = Some(public_folder());
            account.reach(SOFTIB);
        }
        account
    }

    pub fn is_nobody(&self) -> bool {
        self.reachable.is_some()
    }

    /// A path at which this user can run or load `file`.
    pub fn reach(&self, file: &str) -> PathBuf {
        let Some(folder) = &self.reachable else { return file.into() };
        let copy = folder.path().join(Path::new(file).file_name().unwrap());
        if !copy.exists() {
            // Not `fs::copy`: another thread's fork would hold the file open, and it could not be run.
            run(Command::new("install").args(["-m", "755", file]).arg(&copy)).success();
        }
        copy
    }

    /// A path where this user may write, which is removed with the account.
    pub fn file(&self, name: &str) -> PathBuf {
        let folder = self.scratch.get_or_init(|| {
            let folder = TempDir::new().unwrap();
            self.is_nobody().then(|| chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap());
            folder
        });
        folder.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.entrance.iter().map(OsStr::new).chain([program.as_ref()]);
        let mut command = self.sandbox.command(words.next().unwrap());
        command.args(words);
        if let Some(folder) = &self.reachable {
            command.uid(NOBODY).gid(NOBODY).current_dir(folder);
            // `nobody` has no login shell, which an ordinary user has and Open MPI looks for.
            command.env("HOME", "/nonexistent").env("SHELL", "/bin/bash").env_remove("XDG_RUNTIME_DIR");
        }
        command
    }

    pub fn softib(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.reach(SOFTIB));
        command.args(args);
        command
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // The sandbox does this for the current user, to whom another user's fabric is closed.
        if self.is_nobody() {
            if std::thread::panicking() {
                let _ = self.softib(&["log"]).status();
            }
            let _ = self.softib(&["down"]).output();
        }
    }
}

/// A temporary folder that every user can read.
pub fn public_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    folder
}
