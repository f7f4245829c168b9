//! Finding QEMU, and writing its options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::Transport;

pub const QEMU_VARIABLE: &str = "SOFTIB_QEMU";
const USUAL_NAME: &str = "qemu-system-x86_64";

pub struct Qemu {
    pub program: PathBuf,
    /// The better of those that it has.
    pub transport: Transport,
}

impl Qemu {
    pub fn find() -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 machine");
        let program = match std::env::var_os(QEMU_VARIABLE).filter(|name| !name.is_empty()) {
            Some(name) => which::which(&name).ok().with_context(|| {
                format!("{QEMU_VARIABLE} names {}, which is not a program", name.display())
            })?,
            None => which::which(USUAL_NAME)
                .ok()
                .with_context(|| format!("{USUAL_NAME} is not on PATH, and {QEMU_VARIABLE} is not set"))?,
        };
        let listing = command(&program).args(["-device", "help"]).output();
        let listing = listing.with_context(|| format!("cannot run {}", program.display()))?;
        let complaint = String::from_utf8_lossy(&listing.stderr);
        ensure!(
            listing.status.success(),
            "{} failed ({}): {}",
            program.display(),
            listing.status,
            complaint.trim()
        );
        let devices = String::from_utf8_lossy(&listing.stdout);
        let has = |transport: &Transport| devices.contains(&format!("\"{}\"", transport.device()));
        match [Transport::VfioUser, Transport::Proxy].into_iter().find(has) {
            Some(transport) => Ok(Self { program, transport }),
            None => bail!(
                "{} has neither of the devices {} and {}; use QEMU 7.2, or 10.1 or later",
                program.display(),
                Transport::VfioUser.device(),
                Transport::Proxy.device()
            ),
        }
    }

    /// A machine with only a serial port, on standard output. QEMU exits when the guest panics or reboots.
    pub(crate) fn bare_machine(&self, kernel: &Path, kernel_arguments: &str) -> Command {
        let mut command = command(&self.program);
        command.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
        ]);
        command
            .arg("-kernel")
            .arg(kernel)
            .arg("-append")
            .arg(format!("console=ttyS0 panic=-1 {kernel_arguments}"));
        command
    }
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    // On a host, softib's library would steer QEMU's sockets and hide the machine's files from it.
    command.env_remove("LD_PRELOAD").stdin(Stdio::null());
    // The keyboard's signals are for the guest's command.
    softib_sys::process::die_with_parent(command.process_group(0));
    command
}

/// A QEMU that is killed when this is dropped. A guest has no disk to leave in order.
pub struct Process(pub Child);

impl Process {
    /// Gives QEMU this long to exit by itself, and then kills it.
    pub fn end(mut self, grace: Duration) -> io::Result<ExitStatus> {
        let started = Instant::now();
        while self.0.try_wait()?.is_none() && started.elapsed() < grace {
            thread::sleep(Duration::from_millis(5));
        }
        self.0.kill().and_then(|()| self.0.wait())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Ends an option with text of the user's. QEMU reads a comma as the start of the next setting, unless it is doubled.
pub fn option(start: &str, text: impl AsRef<OsStr>) -> OsString {
    let parts = Vec::from_iter(text.as_ref().as_bytes().split(|byte| *byte == b','));
    OsString::from_vec([start.as_bytes(), &parts.join(&b",,"[..])].concat())
}

/// The options for memory that another process can map.
pub fn shared_memory(mebibytes: u32) -> [String; 6] {
    let backend = format!("memory-backend-memfd,id=softib-ram,size={mebibytes}M,share=on");
    ["-m", &format!("{mebibytes}M"), "-object", &backend, "-machine", "memory-backend=softib-ram"]
        .map(str::to_owned)
}
