//! TAP interfaces: the kernel gives us the frames that it sends on one, and takes ours as received.

use std::ffi::{c_int, c_ulong};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netdevice};

pub const DEVICE: &str = "/dev/net/tun";

/// The interface goes when this is dropped.
#[derive(Debug)]
pub struct Tap {
    file: OwnedFd,
    pub name: String,
    pub index: u32,
}

impl Tap {
    /// It starts down, and without a carrier. With an `index` of 0 the kernel chooses one.
    pub fn create(name: &str, index: u32, mac: [u8; 6]) -> io::Result<Self> {
        Self::create_with(name, index, mac, 0)
    }

    /// Each of its frames has an [offload header](crate::packet_socket::OFFLOAD_HEADER), both ways.
    pub fn with_offload_headers(name: &str, mac: [u8; 6]) -> io::Result<Self> {
        Self::create_with(name, 0, mac, libc::IFF_VNET_HDR)
    }

    fn create_with(name: &str, index: u32, mac: [u8; 6], flags: c_int) -> io::Result<Self> {
        let file =
            rustix::fs::open(DEVICE, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        control(file.as_fd(), libc::TUNSETIFINDEX, &index.to_ne_bytes())?;
        let flags = (libc::IFF_TAP | libc::IFF_NO_PI | flags) as u16;
        control(file.as_fd(), libc::TUNSETIFF, &request(name, &flags.to_ne_bytes()))?;
        configure(name, libc::SIOCSIFHWADDR, &[&libc::ARPHRD_ETHER.to_ne_bytes()[..], &mac].concat())?;
        let index = netdevice::name_to_index(socket(AddressFamily::INET)?, name)?;
        let tap = Self { file, name: name.to_owned(), index };
        tap.set_carrier(false).map(|()| tap)
    }

    pub fn set_carrier(&self, is_on: bool) -> io::Result<()> {
        control(self.as_fd(), libc::TUNSETCARRIER, &c_int::from(is_on).to_ne_bytes())
    }

    pub fn set_mtu(&self, mtu: u16) -> io::Result<()> {
        // It may have been renamed.
        let name = netdevice::index_to_name(socket(AddressFamily::INET)?, self.index)?;
        configure(&name, libc::SIOCSIFMTU, &c_int::from(mtu).to_ne_bytes())
    }

    pub fn set_ipv4(&self, address: Ipv4Addr, netmask: Ipv4Addr) -> io::Result<()> {
        set_ipv4(&self.name, address, netmask)
    }

    pub fn add_ipv6(&self, address: Ipv6Addr, prefix_length: u32) -> io::Result<()> {
        let request =
            [&address.octets()[..], &prefix_length.to_ne_bytes(), &self.index.to_ne_bytes()].concat();
        control(socket(AddressFamily::INET6)?.as_fd(), libc::SIOCSIFADDR, &request)
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Gives any interface its address.
pub fn set_ipv4(name: &str, address: Ipv4Addr, netmask: Ipv4Addr) -> io::Result<()> {
    [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, netmask)].iter().try_for_each(|(command, value)| {
        let family = (libc::AF_INET as u16).to_ne_bytes();
        configure(name, *command, &[&family[..], &[0; 2], &value.octets()].concat())
    })
}

/// Sets an interface up.
pub fn bring_up(name: &str) -> io::Result<()> {
    let flags = libc::IFF_UP | if name == "lo" { 0 } else { libc::IFF_MULTICAST };
    configure(name, libc::SIOCSIFFLAGS, &(flags as u16).to_ne_bytes())
}

/// What an interface of this thread's network namespace is like.
pub struct Facts {
    pub index: u32,
    pub mtu: u32,
    pub is_ethernet: bool,
    pub is_up: bool,
}

pub fn describe(name: &str) -> io::Result<Facts> {
    let socket = socket(AddressFamily::INET)?;
    let index = netdevice::name_to_index(&socket, name)?;
    let ask = |command| {
        let answer = query(socket.as_fd(), command, &request(name, &[]))?;
        io::Result::Ok([0, 1, 2, 3].map(|offset| answer[libc::IFNAMSIZ + offset]))
    };
    let short = |[first, second, ..]: [u8; 4]| u16::from_ne_bytes([first, second]);
    Ok(Facts {
        index,
        mtu: u32::from_ne_bytes(ask(libc::SIOCGIFMTU)?),
        is_ethernet: short(ask(libc::SIOCGIFHWADDR)?) == libc::ARPHRD_ETHER,
        is_up: c_int::from(short(ask(libc::SIOCGIFFLAGS)?)) & libc::IFF_UP != 0,
    })
}

fn socket(family: AddressFamily) -> io::Result<OwnedFd> {
    Ok(net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?)
}

/// The start of a `struct ifreq`.
fn request(name: &str, value: &[u8]) -> Vec<u8> {
    let mut request: Vec<u8> = name.bytes().take(libc::IFNAMSIZ - 1).collect();
    request.resize(libc::IFNAMSIZ, 0);
    [&request, value].concat()
}

fn configure(name: &str, command: c_ulong, value: &[u8]) -> io::Result<()> {
    control(socket(AddressFamily::INET)?.as_fd(), command, &request(name, value))
}

fn control(fd: BorrowedFd<'_>, command: c_ulong, start: &[u8]) -> io::Result<()> {
    query(fd, command, start).map(drop)
}

/// `start` is padded with zeros. Returns the argument as the kernel has left it.
fn query(fd: BorrowedFd<'_>, command: c_ulong, start: &[u8]) -> io::Result<[u8; size_of::<libc::ifreq>()]> {
    let mut argument = [0u8; size_of::<libc::ifreq>()];
    argument[..start.len()].copy_from_slice(start);
    // SAFETY: no command in this file has an argument that is longer than an `ifreq`, or that holds a pointer.
    match unsafe { libc::ioctl(fd.as_raw_fd(), command, argument.as_mut_ptr()) } {
        0 => Ok(argument),
        _ => Err(io::Error::last_os_error()),
    }
}
