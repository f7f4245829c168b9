//! The process that drives the fabric's SDP sockets. It starts with the first of them.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use softib_control::{Listener, folder};

/// The hidden command that it is started with.
pub const SDP_COMMAND: &str = "sdp";

#[derive(Default)]
pub struct SdpDriver(Option<Child>);

impl SdpDriver {
    /// Starts the process, unless it is running. Its socket takes calls from now on.
    pub fn start(&mut self, fabric: &Path) -> Result<()> {
        if self.0.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None))) {
            return Ok(());
        }
        let folder = fabric.join(folder::SDP);
        let _ = fs::remove_dir_all(&folder);
        let started = fs::create_dir(&folder).and_then(|()| {
            let listener = Listener::bind(&folder)?.as_fd().try_clone_to_owned()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0("softib").arg(SDP_COMMAND).current_dir(&folder);
            command.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        });
        self.0 = Some(started.context("cannot start the SDP driver")?);
        Ok(())
    }

    pub fn pid(&self) -> Option<i32> {
        self.0.as_ref().map(|process| process.id() as i32)
    }
}

impl Drop for SdpDriver {
    fn drop(&mut self) {
        let _ = self.0.as_mut().map(|process| (process.kill(), process.wait()));
    }
}
