//! Drives all of a fabric's SDP sockets, as each host's kernel would.
//!
//! A program's SDP socket is a Unix stream socket, whose other end is here. So the kernel itself gives it blocking and
//! non-blocking calls, `poll`, `epoll`, `fork`, `exec` and descriptor passing, and what it has written outlasts it.
//! The preload library steps in only for calls that have an address, and asks here.
//!
//! The daemon starts this process with the first such socket. On each host it is an ordinary client of the adapter and
//! of rdma_cm, so its packets meet the same tables, faults, counters and captures as any program's. One process serves
//! all hosts because waking a second would take longer than all the rest of a message's journey.
//!
//! Each socket is bound to a file that is named after its number, in a folder of the fabric's. Its name tells the
//! library that it is ours, and its file tells us whether any program still has it.

mod adapter;
mod calls;
mod cm;
mod connecting;
mod connection;
mod driver;
mod endpoint;
mod link;
mod socket;

use std::os::fd::OwnedFd;
use std::panic;

use anyhow::{Context, Result};
use softib_control::Listener;
use softib_hostnet::Host;

use crate::driver::Driver;

/// Serves the calls that come to `listener`, until the fabric stops. The working directory is the sockets' folder.
pub fn serve(listener: OwnedFd) -> Result<()> {
    rustix::thread::set_name(c"softib-sdp")?;
    let folder = std::env::current_dir()?;
    let fabric = folder.parent().context("the sockets' folder is in no fabric's")?;
    let log = Host::named("the SDP driver".to_owned(), fabric.to_owned());
    panic::set_hook(Box::new(move |panic| {
        log.explain(&format!("internal error in softib, please report it: {panic}"))
    }));
    Driver::new(fabric.to_owned(), Listener::from(listener))?.run()
}

fn errno(error: std::io::Error) -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::NETDOWN)
}
