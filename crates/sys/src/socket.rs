//! What rustix lacks for working on a program's own sockets.

use std::ffi::c_int;
use std::fs;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use rustix::event::epoll;
use rustix::fs::{Dir, DirEntry, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrAny;

/// A level and a name.
type Setting = (c_int, c_int);

/// The options that programs set before they connect or send.
const SETTINGS: [(c_int, &[c_int]); 4] = [
    (
        SOL_SOCKET,
        &[
            libc::SO_REUSEADDR,
            libc::SO_REUSEPORT,
            libc::SO_BROADCAST,
            libc::SO_KEEPALIVE,
            libc::SO_LINGER,
            libc::SO_OOBINLINE,
            libc::SO_PRIORITY,
            libc::SO_MARK,
            libc::SO_RCVBUF,
            libc::SO_SNDBUF,
            libc::SO_RCVLOWAT,
            libc::SO_RCVTIMEO,
            libc::SO_SNDTIMEO,
            libc::SO_TIMESTAMP,
            libc::SO_TIMESTAMPNS,
        ],
    ),
    (
        IPPROTO_IP,
        &[
            libc::IP_TOS,
            libc::IP_TTL,
            libc::IP_PKTINFO,
            libc::IP_RECVERR,
            libc::IP_RECVTOS,
            libc::IP_RECVTTL,
            libc::IP_MTU_DISCOVER,
            libc::IP_MULTICAST_IF,
            libc::IP_MULTICAST_TTL,
            libc::IP_MULTICAST_LOOP,
        ],
    ),
    (
        IPPROTO_IPV6,
        &[
            libc::IPV6_TCLASS,
            libc::IPV6_UNICAST_HOPS,
            libc::IPV6_RECVPKTINFO,
            libc::IPV6_RECVERR,
            libc::IPV6_MULTICAST_IF,
            libc::IPV6_MULTICAST_HOPS,
            libc::IPV6_MULTICAST_LOOP,
        ],
    ),
    (
        IPPROTO_TCP,
        &[
            libc::TCP_NODELAY,
            libc::TCP_KEEPIDLE,
            libc::TCP_KEEPINTVL,
            libc::TCP_KEEPCNT,
            libc::TCP_USER_TIMEOUT,
        ],
    ),
];

/// Fills the start of `value`, and returns that part.
fn get<'a>(fd: BorrowedFd<'_>, (level, name): Setting, value: &'a mut [u8]) -> Option<&'a mut [u8]> {
    let mut length = value.len() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes.
    let result = unsafe {
        libc::syscall(libc::SYS_getsockopt, fd.as_raw_fd(), level, name, value.as_mut_ptr(), &raw mut length)
    };
    value.get_mut(..length as usize).filter(|_| result == 0)
}

fn set(fd: BorrowedFd<'_>, (level, name): Setting, value: &[u8]) {
    // SAFETY: the kernel only reads the value.
    unsafe { libc::syscall(libc::SYS_setsockopt, fd.as_raw_fd(), level, name, value.as_ptr(), value.len()) };
}

/// Runs `work` with a switch set, and then puts it back.
fn with_switch<T>(fd: BorrowedFd<'_>, setting: Setting, is_on: bool, work: impl FnOnce() -> T) -> T {
    let (mut before, wanted) = ([0; 4], c_int::from(is_on).to_ne_bytes());
    if get(fd, setting, &mut before).is_none() || before == wanted {
        return work();
    }
    set(fd, setting, &wanted);
    let result = work();
    set(fd, setting, &before);
    result
}

/// Runs a `bind` to port 0 so that it takes no port yet.
pub fn without_port<T>(fd: BorrowedFd<'_>, bind: impl FnOnce() -> T) -> T {
    with_switch(fd, (IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT), true, bind)
}

/// Runs a netlink `send` so that a refusal quotes the whole request.
pub fn with_full_refusals<T>(fd: BorrowedFd<'_>, send: impl FnOnce() -> T) -> T {
    with_switch(fd, (libc::SOL_NETLINK, libc::NETLINK_CAP_ACK), false, send)
}

pub fn is_bound_to_device(fd: BorrowedFd<'_>) -> bool {
    get(fd, (SOL_SOCKET, libc::SO_BINDTODEVICE), &mut [0; libc::IFNAMSIZ])
        .is_some_and(|name| !name.is_empty())
}

/// The process and user at the other end of a Unix socket. A process in a namespace that this one cannot
/// see into is 0, which rustix's type for it cannot hold.
pub fn peer_credentials(fd: BorrowedFd<'_>) -> Option<(i32, u32)> {
    let mut bytes = [0; size_of::<libc::ucred>()];
    let [pid, user, _group] = get(fd, (SOL_SOCKET, libc::SO_PEERCRED), &mut bytes)?.as_chunks().0 else {
        return None;
    };
    Some((i32::from_ne_bytes(*pid), u32::from_ne_bytes(*user)))
}

/// Unlike `getpeername`, it answers while a connection is being made and after it has been reset.
pub fn peer(fd: BorrowedFd<'_>) -> Option<SocketAddr> {
    // The kernel refuses a buffer that is longer than the address.
    [size_of::<libc::sockaddr_in6>(), size_of::<libc::sockaddr_in>()].into_iter().find_map(|length| {
        let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
        let address = get(fd, (SOL_SOCKET, libc::SO_PEERNAME), &mut bytes[..length])?;
        // SAFETY: the bytes are an address that the kernel wrote, and are only copied.
        unsafe { SocketAddrAny::read(address.as_ptr().cast(), length as _) }.try_into().ok()
    })
}

/// Gives a fresh socket another's flags and common options.
pub fn copy_settings(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Result<(), Errno> {
    for setting in SETTINGS.iter().flat_map(|(level, names)| names.iter().map(|name| (*level, *name))) {
        let (mut wanted, mut fresh) = ([0; 16], [0; 16]);
        let Some(value) = get(from, setting, &mut wanted) else { continue };
        if get(to, setting, &mut fresh).as_deref() == Some(value) {
            continue;
        }
        // The kernel doubles these as they are set.
        if let (SOL_SOCKET, libc::SO_RCVBUF | libc::SO_SNDBUF) = setting
            && let Some(size) = value.first_chunk_mut()
        {
            *size = (c_int::from_ne_bytes(*size) / 2).to_ne_bytes();
        }
        set(to, setting, value);
    }
    rustix::fs::fcntl_setfl(to, rustix::fs::fcntl_getfl(from)?)
}

/// Makes the program's descriptor `old` refer to `new`, in its epoll sets too.
pub fn take_place(old: BorrowedFd<'_>, new: BorrowedFd<'_>) -> Result<(), Errno> {
    let watchers = watchers(old.as_raw_fd());
    crate::fd::replace(old, new)?;
    for (set, events, data) in watchers {
        // SAFETY: if the program has closed it meanwhile, the call only fails.
        let set = unsafe { BorrowedFd::borrow_raw(set) };
        let _ = epoll::add(
            set,
            old,
            epoll::EventData::new_u64(data),
            epoll::EventFlags::from_bits_retain(events),
        );
    }
    Ok(())
}

/// Each epoll set that holds `fd`, with the events and data that it was given.
fn watchers(fd: RawFd) -> Vec<(RawFd, u32, u64)> {
    const FOLDER: &str = "/proc/thread-self/fdinfo";
    // The standard library would list the folder with `opendir`, which calls `malloc`.
    let folder = rustix::fs::open(FOLDER, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let entries = folder.and_then(Dir::new).into_iter().flatten().flatten();
    let number = fd.to_string();
    let watcher = |entry: DirEntry| {
        let set = entry.file_name().to_str().ok()?.parse().ok()?;
        fs::read_to_string(format!("{FOLDER}/{set}")).ok()?.lines().find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["tfd:", watched, "events:", events, "data:", data, ..] if watched == number => {
                    Some((set, u32::from_str_radix(events, 16).ok()?, u64::from_str_radix(data, 16).ok()?))
                }
                _ => None,
            }
        })
    };
    entries.filter_map(watcher).collect()
}
