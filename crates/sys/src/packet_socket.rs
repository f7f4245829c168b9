//! A socket that sends and takes a network interface's Ethernet frames.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// The length of Linux's `virtio_net_hdr`, which says what offloads have left undone in the frame behind it.
pub const OFFLOAD_HEADER: usize = 10;
const PACKET_VNET_HDR: c_int = 15;
const PACKET_IGNORE_OUTGOING: c_int = 23;

/// It takes the frames for `mac`, and ARP. Each has an offload header, both ways. It never blocks.
pub fn open(index: u32, mac: [u8; 6], buffer_size: u32) -> io::Result<OwnedFd> {
    // With no protocol it takes nothing, until it is bound.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?;
    let fd = socket.as_fd();
    set(fd, (libc::SOL_PACKET, PACKET_VNET_HDR), &1)?;
    set(fd, (libc::SOL_PACKET, PACKET_IGNORE_OUTGOING), &1)?;
    // Only the machine's own root may pass the limits in net.core.
    for [forced, limited] in
        [[libc::SO_RCVBUFFORCE, libc::SO_RCVBUF], [libc::SO_SNDBUFFORCE, libc::SO_SNDBUF]]
    {
        set(fd, (libc::SOL_SOCKET, forced), &buffer_size)
            .or_else(|_| set(fd, (libc::SOL_SOCKET, limited), &buffer_size))?;
    }
    let mut steps = filter(mac);
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    set(fd, (libc::SOL_SOCKET, libc::SO_ATTACH_FILTER), &program)?;
    let ([a, b, c, d, e, f], mr_ifindex) = (mac, index as c_int);
    let (mr_type, mr_address) = (libc::PACKET_MR_UNICAST as u16, [a, b, c, d, e, f, 0, 0]);
    let membership = libc::packet_mreq { mr_ifindex, mr_type, mr_alen: 6, mr_address };
    set(fd, (libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP), &membership)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: mr_ifindex,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // SAFETY: the kernel reads the address, whose length it is given.
    checked(unsafe { libc::bind(fd.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })?;
    Ok(socket)
}

/// A classic BPF program that keeps ARP, and frames whose destination ends as `mac` does. It drops a VLAN's frames,
/// whose tags the kernel would hide.
fn filter([_, _, end @ ..]: [u8; 6]) -> [libc::sock_filter; 8] {
    use libc::{BPF_ABS, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    [
        step(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + libc::SKF_AD_VLAN_TAG_PRESENT) as u32, 0, 0),
        step(BPF_JMP | BPF_JEQ, 0, 0, 5),
        step(BPF_LD | BPF_W | BPF_ABS, 2, 0, 0),
        step(BPF_JMP | BPF_JEQ, u32::from_be_bytes(end), 2, 0),
        step(BPF_LD | BPF_H | BPF_ABS, 12, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::ETH_P_ARP as u32, 0, 1),
        step(BPF_RET, u32::MAX, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ]
}

fn set<T>(fd: BorrowedFd<'_>, (level, name): (c_int, c_int), value: &T) -> io::Result<()> {
    let (value, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads the value, and a filter's steps, which outlive the call.
    checked(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, value, length) })
}

fn checked(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
