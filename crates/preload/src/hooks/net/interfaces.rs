//! Hooks that list a host's interfaces.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ptr;

use libc::{ifaddrs, sockaddr};
use rustix::net::sockopt;
use softib_hostnet::ioctl::{self, Request, SIOCGIFCONF};
use softib_hostnet::{ARPHRD_INFINIBAND, Link, Network, is_infiniband_name};

use super::address::{self, allocate_text, put_text, text};
use super::{intercept, on_host, on_network, on_steered_network};
use crate::files::borrow;
use crate::hooks::Failure;

/// `struct sockaddr_ll`, with room for IPoIB's address as glibc gives it. An IP address fits too.
#[repr(C)]
struct AnyAddress {
    family: u16,
    protocol: u16,
    index: u32,
    hardware_type: u16,
    packet_type: u8,
    length: u8,
    bytes: [u8; 24],
}

/// An entry and all that it points to. `freeifaddrs` frees the whole list as one block.
#[repr(C)]
struct Entry {
    head: ifaddrs,
    /// Its own, the mask and the broadcast address.
    addresses: [AnyAddress; 3],
    name: [c_char; libc::IFNAMSIZ],
    /// `struct rtnl_link_stats`.
    statistics: [u32; 24],
}

enum Address<'a> {
    Hardware(&'a [u8]),
    Internet(SocketAddr),
}

/// In glibc's order: each link, then their IPv4 addresses, then their IPv6 ones.
fn rows(links: &[Link]) -> Vec<(&Link, [Option<Address<'_>>; 3])> {
    let hardware = links.iter().map(|link| {
        let addresses = [Some(&link.hardware_address), None, Some(&link.hardware_broadcast)];
        (link, addresses.map(|bytes| Some(Address::Hardware(bytes?))))
    });
    let ipv4 = links.iter().map(|link| {
        let addresses = [Some(link.ipv4.0), Some(link.netmask()), link.broadcast().or(Some(link.ipv4.0))];
        (link, addresses.map(|address| Some(Address::Internet((address?, 0).into()))))
    });
    let ipv6 = links.iter().filter_map(|link| {
        let (own, prefix) = link.ipv6?;
        let own = SocketAddrV6::new(own, 0, 0, if link.is_loopback() { 0 } else { link.index }).into();
        let mask = (Ipv6Addr::from(u128::MAX << (128 - prefix)), 0).into();
        Some((link, [Some(own), Some(mask), None].map(|address| address.map(Address::Internet))))
    });
    hardware.chain(ipv4).chain(ipv6).collect()
}

impl AnyAddress {
    fn set_hardware(&mut self, kind: u16, bytes: &[u8]) {
        (self.hardware_type, self.length) = (kind, bytes.len() as u8);
        self.bytes[..bytes.len()].copy_from_slice(bytes);
    }

    fn set(&mut self, link: &Link, address: &Address<'_>) -> *mut sockaddr {
        match address {
            // SAFETY: this is larger than either kind of address.
            Address::Internet(address) => unsafe { address::write(ptr::from_mut(self).cast(), *address) },
            Address::Hardware(bytes) => {
                (self.family, self.index) = (libc::AF_PACKET as u16, link.index);
                self.set_hardware(link.hardware_type, bytes);
            }
        }
        ptr::from_mut(self).cast()
    }
}

/// Null if memory has run out, as for the next function.
fn list_addresses(links: &[Link]) -> *mut ifaddrs {
    let rows = rows(links);
    // SAFETY: the block has a zeroed, and so valid, entry for each row.
    unsafe {
        let block = libc::calloc(rows.len(), size_of::<Entry>()).cast::<Entry>();
        for (nth, (link, addresses)) in rows.iter().enumerate().filter(|_| !block.is_null()) {
            let Entry { head, addresses: places, name, statistics } = &mut *block.add(nth);
            put_text(name.as_mut_ptr(), name.len(), &link.name);
            (head.ifa_name, head.ifa_flags) = (name.as_mut_ptr(), link.flags());
            [head.ifa_addr, head.ifa_netmask, head.ifa_ifu] = [0, 1, 2].map(|which| {
                addresses[which].as_ref().map_or(ptr::null_mut(), |address| places[which].set(link, address))
            });
            if nth < links.len() {
                head.ifa_data = statistics.as_mut_ptr().cast();
            }
            if nth + 1 < rows.len() {
                head.ifa_next = block.add(nth + 1).cast();
            }
        }
        block.cast()
    }
}

/// Gives the IPoIB interfaces in a list their own kind and hardware addresses.
///
/// # Safety
/// The list is glibc's, which keeps each hardware address in an [`AnyAddress`].
unsafe fn disguise(network: &Network, mut list: *mut ifaddrs) {
    // SAFETY: the caller's promise.
    unsafe {
        while let Some(entry) = list.as_ref() {
            let is_link =
                entry.ifa_addr.as_ref().is_some_and(|own| c_int::from(own.sa_family) == libc::AF_PACKET);
            let addresses = text(entry.ifa_name)
                .filter(|_| is_link)
                .and_then(|name| network.ipoib_addresses(name.as_bytes()));
            for (place, bytes) in
                [entry.ifa_addr, entry.ifa_ifu].into_iter().zip(addresses.into_iter().flatten())
            {
                if let Some(place) = place.cast::<AnyAddress>().as_mut() {
                    place.set_hardware(ARPHRD_INFINIBAND, &bytes);
                }
            }
            list = entry.ifa_next;
        }
    }
}

/// `if_freenameindex` frees each name, and then the array.
fn list_names(links: &[Link]) -> *mut libc::if_nameindex {
    // SAFETY: the array has an entry for each link, and a zeroed one to end it.
    unsafe {
        let array =
            libc::calloc(links.len() + 1, size_of::<libc::if_nameindex>()).cast::<libc::if_nameindex>();
        for (nth, link) in links.iter().enumerate().filter(|_| !array.is_null()) {
            array
                .add(nth)
                .write(libc::if_nameindex { if_index: link.index, if_name: allocate_text(&link.name) });
        }
        array
    }
}

/// `struct ifconf`.
#[repr(C)]
struct Configuration {
    length: c_int,
    entries: *mut Request,
}

/// `None` if the ioctl is the kernel's to answer.
///
/// # Safety
/// `argument` is what the command requires.
#[inline]
pub unsafe fn control(fd: c_int, command: u32, argument: *mut c_void) -> Option<c_int> {
    if !(command == SIOCGIFCONF || ioctl::takes_request(command)) || fd < 0 || argument.is_null() {
        return None;
    }
    let outcome = on_network(|network| {
        sockopt::socket_type(borrow(fd)).ok()?;
        if command != SIOCGIFCONF {
            // SAFETY: the caller's promise.
            return network.control(command, unsafe { &mut *argument.cast() });
        }
        let mut entries = (!network.plan.has_namespaces()).then(|| network.configuration())?;
        // SAFETY: the caller's promise, and no more is copied than there is room for.
        unsafe {
            let list = &mut *argument.cast::<Configuration>();
            if !list.entries.is_null() {
                entries.truncate(list.length.max(0) as usize / size_of::<Request>());
                list.entries.copy_from(entries.as_ptr(), entries.len());
            }
            list.length = size_of_val(&*entries) as c_int;
        }
        Some(Ok(()))
    })?;
    Some(outcome.map_or_else(|errno| Failure::with(errno.raw_os_error()), |()| 0))
}

intercept! {
    fn getifaddrs(list: *mut *mut ifaddrs) -> c_int, else real {
        let Some(ours) = on_steered_network(|network| Some(list_addresses(&network.links()))) else {
            let result = real(list);
            on_host(|host| host.network().filter(|_| result == 0).map(|network| disguise(network, *list)));
            return result;
        };
        *list = ours;
        if ours.is_null() { Failure::with(libc::ENOMEM) } else { 0 }
    }

    fn if_nameindex() -> *mut libc::if_nameindex, else real {
        match on_steered_network(|network| Some(list_names(&network.links()))) {
            Some(ours) if ours.is_null() => Failure::with(libc::ENOBUFS),
            ours => ours.unwrap_or_else(real),
        }
    }

    fn if_nametoindex(name: *const c_char) -> c_uint, else real {
        let ours = text(name).map(str::as_bytes).filter(|name| is_infiniband_name(name));
        match ours.and_then(|name| on_steered_network(|network| Some(network.interface_named(name)))) {
            Some(Some(interface)) => interface.ifindex,
            Some(None) => Failure::with(libc::ENODEV),
            None => real(name),
        }
    }

    fn if_indextoname(index: c_uint, name: *mut c_char) -> *mut c_char, else real {
        let ours = on_steered_network(|network| Some(put_text(name, libc::IFNAMSIZ, &network.interface_with_index(index)?.name())));
        if ours.is_some() {
            return name;
        }
        let found = real(index, name);
        let is_machines_adapter = text(found).is_some_and(|name| is_infiniband_name(name.as_bytes()));
        if is_machines_adapter && on_steered_network(Some).is_some() { Failure::with(libc::ENXIO) } else { found }
    }
}
