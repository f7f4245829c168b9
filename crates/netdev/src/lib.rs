//! Drives one host's IPoIB and EoIB interfaces: frames from TAPs in its network namespace go over QPs, and back.
//!
//! It is a process of its own and an ordinary verbs client, so its packets meet the same tables, partitions,
//! faults, counters and captures as any program's. Its joins, paths and connections go through the daemon's
//! connection manager, so a port joins a group once, for it and for programs alike.
//!
//! Linux lets no program make an interface with IPoIB's 20-byte addresses, so each interface is a TAP, with an Ethernet
//! address. The driver translates ARP and neighbour discovery between the two forms. The kernel thus keeps the
//! timers and picks the next hop, and the preload library shows programs the 20-byte addresses.
//!
//! Nothing tells a TAP's owner which IP groups the host has joined. So whenever an IGMP or MLD report goes out, the
//! driver reads the kernel's lists.
//!
//! A driver maps the memory of each peer that it exchanges packets with, so broadcasts at start-up would cost the square
//! of the number of hosts. A host therefore announces its addresses only if others may know it already, and its
//! routine MLD reports are dropped.

mod adapter;
mod daemon;
mod host;
mod interface;
mod layout;
mod memberships;
mod nic;
pub mod protocol;
mod session;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, bail};
use softib_sys::{namespaces, tap};

use crate::daemon::Daemon;
use crate::host::Driver;
use crate::protocol::{FromNetdev, ToNetdev};

/// Serves until the daemon at the other end of `socket` is gone. A failure is reported to it.
pub fn serve(socket: OwnedFd) -> Result<()> {
    rustix::thread::set_name(c"softib-netdev")?;
    let daemon = Daemon::at(socket)?;
    drive(&daemon).inspect_err(|error| daemon.tell(FromNetdev::Failed(format!("{error:#}")), &[]))
}

fn drive(daemon: &Daemon) -> Result<()> {
    let Some(ToNetdev::Start { fabric, host, devices, setup, is_restart }) = daemon.receive()? else {
        bail!("the daemon did not say which host this is");
    };
    namespaces::make_host(&host).context("cannot make a network namespace")?;
    tap::bring_up("lo")?;
    nic::tune_namespace();
    let host = softib_hostnet::Host::named(host, OsString::from_vec(fabric).into());
    Driver::new(daemon, &host, devices, setup, is_restart)?.run()
}
