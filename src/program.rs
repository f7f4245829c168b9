//! Putting a user's command on a host.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use elf::ElfStream;
use elf::endian::AnyEndian;
use softib_control::command::PreparedHost;

use crate::fabric::Running;
use crate::{environment, tell};

pub const PLAIN_SHELL: &str = "/bin/sh";

/// A user's command, checked and ready to run on a host.
pub struct Program {
    words: Vec<OsString>,
    wants_ssh: bool,
}

impl Program {
    /// Refuses a command that could not see the fabric. No command means a shell.
    pub fn check(mut words: Vec<OsString>, has_namespaces: bool) -> Result<Self> {
        if words.is_empty() {
            words.push(users_shell());
        } else if let Ok(path) = which::which(&words[0])
            && !has_namespaces
            && is_static(&path)
        {
            bail!(
                "{} is statically linked, so it cannot load softib's library and would see no adapter. Link it \
                 dynamically against libibverbs. If it only starts other programs, put `env` in front of it. If it only \
                 uses IP, start the fabric with --netns",
                path.display()
            );
        }
        if lacks_provider() {
            tell(
                "warning: libibverbs' rxe provider is not installed, and programs see no adapter without it. On \
                  Debian and Ubuntu, install the package ibverbs-providers",
            );
        }
        Ok(Self { words, wants_ssh: false })
    }

    /// Says whether the command is to find our stand-in for `ssh`.
    pub fn with_ssh(self, wants_ssh: bool) -> Self {
        Self { wants_ssh, ..self }
    }

    pub fn on_host(&self, fabric: &Running, host: &PreparedHost) -> Result<Command> {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        environment::apply(&mut command, fabric, host, &self.words, self.wants_ssh)?;
        Ok(command)
    }

    pub fn cannot_start(&self) -> String {
        let is_missing = !self.words[0].as_bytes().contains(&b'/') && which::which(&self.words[0]).is_err();
        // The diagnostics are in /usr/sbin, which an ordinary user's PATH on Debian lacks.
        let is_in_sbin = Path::new("/usr/sbin").join(&self.words[0]).is_file();
        let why = match (is_missing, is_in_sbin) {
            (false, _) => "",
            (true, false) => ", which is not on PATH",
            (true, true) => ", which is not on PATH but in /usr/sbin",
        };
        format!("cannot run {}{why}", self.words[0].display())
    }
}

pub fn users_shell() -> OsString {
    env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| PLAIN_SHELL.into())
}

fn is_static(path: &Path) -> bool {
    let program = File::open(path).ok().and_then(|file| ElfStream::<AnyEndian, _>::open_stream(file).ok());
    // The dynamic loader is its own interpreter, and does preload.
    let is_loader =
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-linux") || name == "ld.so");
    !is_loader
        && program.is_some_and(|program| {
            program.segments().iter().all(|segment| segment.p_type != elf::abi::PT_INTERP)
        })
}

/// Whether the system's libibverbs is without the provider. For any other libibverbs, the preload
/// library finds that out, and logs it.
fn lacks_provider() -> bool {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let folders = [&multiarch, "/usr/lib64", "/usr/lib"].map(Path::new);
    let Some(folder) = folders.into_iter().find(|folder| folder.join("libibverbs.so.1").exists()) else {
        return false;
    };
    let is_elsewhere =
        ["LD_LIBRARY_PATH", "CONDA_PREFIX", "RDMAV_DRIVERS"].iter().any(|name| env::var_os(name).is_some());
    let mut providers = fs::read_dir(folder.join("libibverbs")).into_iter().flatten().flatten();
    let is_installed = providers.any(|file| file.file_name().as_bytes().starts_with(b"librxe-"));
    let is_usable = is_installed && Path::new("/etc/libibverbs.d/rxe.driver").exists();
    !is_elsewhere && !is_usable
}
