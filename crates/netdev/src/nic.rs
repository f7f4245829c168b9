//! An interface as its host sees it: a TAP with its addresses.

use std::cell::Cell;
use std::io::IoSlice;
use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::OwnedFd;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use softib_hostnet::Interface;
use softib_ipoib::Mac;
use softib_sys::tap::{self, Tap};

/// The sysctls of a host's namespace. Containers may not allow these, and the network then only starts more slowly.
const SETTINGS: [(&str, &str); 8] = [
    // A host's interfaces share a subnet, so a packet may come in on any, and leaves by the first that works.
    ("ipv4/conf/all/rp_filter", "0"),
    ("ipv4/conf/default/rp_filter", "0"),
    ("ipv4/conf/default/ignore_routes_with_linkdown", "1"),
    // The link-local address comes from the port's GUID, which is unique, and not from the TAP's address.
    ("ipv6/conf/default/addr_gen_mode", "1"),
    ("ipv6/conf/all/accept_dad", "0"),
    ("ipv6/conf/default/accept_dad", "0"),
    ("ipv6/conf/default/router_solicitations", "0"),
    ("ipv6/conf/default/disable_ipv6", "0"),
];

pub fn tune_namespace() {
    for (name, value) in SETTINGS {
        let _ = fs::write(format!("/proc/sys/net/{name}"), value);
    }
}

/// A socket that is readable after any interface has changed.
pub fn link_changes() -> io::Result<OwnedFd> {
    const RTMGRP_LINK: u32 = 1;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    net::bind(&socket, &SocketAddrNetlink::new(0, RTMGRP_LINK))?;
    Ok(socket)
}

/// The name, addresses and MTU to give a TAP.
pub struct Description {
    pub name: String,
    pub index: u32,
    pub mac: Mac,
    /// An address and its netmask.
    pub ipv4: Option<(Ipv4Addr, Ipv4Addr)>,
    pub link_local: Ipv6Addr,
    pub mtu: u16,
    /// The VLAN's id, or 0 for an interface that is no VLAN's.
    pub vlan: u16,
}

pub struct Nic {
    pub tap: Tap,
    pub description: Description,
    /// Whether a program on the host has deleted the interface.
    pub is_gone: Cell<bool>,
    has_cable: bool,
}

impl Nic {
    pub fn create(port: Interface, description: Description) -> Result<Self> {
        let make = || -> io::Result<Tap> {
            let tap = Tap::create(&description.name, description.index, description.mac)?;
            tap.set_mtu(description.mtu)?;
            description.ipv4.iter().try_for_each(|&(address, netmask)| tap.set_ipv4(address, netmask))?;
            if port.has_cable {
                tap::bring_up(&tap.name)?;
            }
            Ok(tap)
        };
        let tap = make().with_context(|| format!("cannot make {}", description.name))?;
        let nic = Self { tap, description, is_gone: Cell::new(false), has_cable: port.has_cable };
        nic.keep_link_local();
        Ok(nic)
    }

    /// Adds the link-local address again, since the kernel drops it when the interface is set down. Errors are ignored:
    /// the address may be there already, or the kernel may have no IPv6.
    pub fn keep_link_local(&self) {
        let _ = self.has_cable.then(|| self.tap.add_ipv6(self.description.link_local, 64));
    }

    /// Errors are ignored, here and in `set_mtu`: they only mean that the interface is gone.
    pub fn set_carrier(&self, is_on: bool) {
        let _ = self.tap.set_carrier(is_on);
    }

    pub fn set_mtu(&self, mtu: u16) {
        let _ = self.tap.set_mtu(mtu);
    }

    /// The length of the next frame that the host has sent, if there is one.
    pub fn read(&self, into: &mut [u8]) -> Option<usize> {
        rustix::io::read(&self.tap, into).inspect_err(|error| self.is_gone.set(*error == Errno::BADFD)).ok()
    }

    /// Gives the host a frame. Errors are ignored: the kernel refuses a frame that is too short, or one for an
    /// interface that is down.
    pub fn deliver(&self, head: &[u8], rest: &[u8]) {
        let _ = rustix::io::writev(&self.tap, &[IoSlice::new(head), IoSlice::new(rest)]);
    }

    /// Whether the kernel has yet to act on the carrier, which it does a moment later. Until then it drops packets.
    pub fn is_starting(&self) -> bool {
        // Connecting sends nothing, and fails while the subnet's route is marked as down.
        let route = |own: Ipv4Addr| {
            UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?.connect((Ipv4Addr::from(own.to_bits() ^ 1), 9))
        };
        let lacks_route =
            |(own, _)| route(own).is_err_and(|error| error.kind() == io::ErrorKind::NetworkUnreachable);
        self.description.ipv4.is_some_and(lacks_route) || self.is_tentative()
    }

    /// Whether the kernel has yet to let programs use its link-local address.
    fn is_tentative(&self) -> bool {
        const TENTATIVE: u8 = 0x40;
        fs::read_to_string("/proc/net/if_inet6").unwrap_or_default().lines().any(|line| {
            matches!(line.split_whitespace().collect::<Vec<_>>()[..], [.., flags, name]
                if name == self.tap.name && u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & TENTATIVE != 0))
        })
    }
}
