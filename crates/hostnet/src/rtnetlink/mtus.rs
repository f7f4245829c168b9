//! Follows the MTUs of the interfaces in a host's network namespace, from outside it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, thread};

use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use zerocopy::FromBytes;

use super::{GET_LINK, IFLA_MTU, LinkHeader, NEW_LINK};
use crate::netlink::{self, DUMP, Header, REQUEST, find_attribute};

/// It is readable once an interface has changed.
pub struct MtuWatch(OwnedFd);

impl MtuWatch {
    /// The first [`read`](Self::read) gives every interface.
    pub fn open(namespace: BorrowedFd<'_>) -> io::Result<Self> {
        const RTMGRP_LINK: u32 = 1;
        let make_socket = || {
            move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?;
            net::socket_with(
                AddressFamily::NETLINK,
                SocketType::RAW,
                SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                None,
            )
        };
        // A socket stays in the namespace where it was made. Without root a thread cannot leave that again, so one is
        // started for the purpose.
        let socket = thread::scope(|scope| {
            let maker = thread::Builder::new().spawn_scoped(scope, make_socket)?;
            io::Result::Ok(maker.join().map_err(|_| io::ErrorKind::Other)??)
        })?;
        net::bind(&socket, &SocketAddrNetlink::new(0, RTMGRP_LINK))?;
        let watch = Self(socket);
        watch.ask_for_all()?;
        Ok(watch)
    }

    /// The index and MTU of each interface that has changed since the last call, the oldest change first.
    pub fn read(&self) -> Vec<(u32, u32)> {
        let (mut mtus, mut datagram, mut has_missed_some) = (Vec::new(), vec![0; 32 << 10], false);
        loop {
            match net::recv(&self.0, &mut datagram[..], RecvFlags::empty()) {
                Ok((length, _)) => mtus.extend(netlink::messages(&datagram[..length]).filter_map(mtu_in)),
                Err(Errno::NOBUFS) => has_missed_some = true,
                Err(_) if std::mem::take(&mut has_missed_some) && self.ask_for_all().is_ok() => {}
                Err(_) => return mtus,
            }
        }
    }

    fn ask_for_all(&self) -> Result<usize, Errno> {
        let header = Header { kind: GET_LINK, flags: REQUEST | DUMP, ..Header::default() };
        net::send(&self.0, &netlink::message(header, &[0; size_of::<LinkHeader>()]), SendFlags::empty())
    }
}

impl AsFd for MtuWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn mtu_in((header, body): (Header, &[u8])) -> Option<(u32, u32)> {
    let (link, attributes) = LinkHeader::read_from_prefix(body).ok().filter(|_| header.kind == NEW_LINK)?;
    Some((link.index, u32::read_from_bytes(find_attribute(attributes, IFLA_MTU)?).ok()?))
}
