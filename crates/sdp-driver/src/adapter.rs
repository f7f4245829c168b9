//! An open device, with the one CQ that all its connections share.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use softib_hca::{Completion, CompletionChannel, Context, CqHandle};
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;

use crate::errno;
use crate::link::MOST_REQUESTS;

pub const MOST_CONNECTIONS: usize = 1024;

pub struct Adapter {
    pub host: String,
    /// Its position among the host's devices.
    pub number: u32,
    pub context: Arc<Context>,
    pub cq: CqHandle,
    /// One is readable after an asynchronous event, and the other after a completion.
    pipes: [OwnedFd; 2],
}

impl Adapter {
    pub fn open(host: &Host, number: u32) -> Result<Self, Errno> {
        let (channel, arrivals) = CompletionChannel::new().map_err(errno)?;
        let (context, events) =
            softib_kernel::uverbs::open_for_sdp(host, number, ProgramMemory::BUFFERS).map_err(errno)?;
        let created =
            context.cqs.create(MOST_CONNECTIONS as u32 * MOST_REQUESTS, 0, Some(Arc::new(channel)), 0);
        let (cq, _) = created.inspect_err(|_| context.close()).map_err(|error| error.errno())?;
        let adapter = Self { host: host.name.clone(), number, context, cq, pipes: [events, arrivals] };
        adapter.pipes.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(adapter)
    }

    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pipes.iter().map(AsFd::as_fd)
    }

    /// The pipes only wake us. What has happened is read from the CQ and the device.
    pub fn empty_pipes(&self) {
        self.pipes().for_each(|pipe| while rustix::io::read(pipe, &mut [0; 4096]) == Ok(4096) {});
    }

    pub fn has_failed(&self) -> bool {
        self.context.device.require_fabric().is_err()
    }

    pub fn poll(&self, completions: &mut Vec<Completion>) {
        // This and arming fail only if the device has failed, which raises an event.
        let _ = self.context.poll_cq(self.cq, usize::MAX, |completion| completions.push(*completion));
    }

    pub fn arm(&self) {
        let _ = self.context.arm_cq(self.cq, false);
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.context.close();
    }
}
