//! Hooks for `gethostbyname` and its relatives.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::ptr;

use libc::{AF_INET, AF_INET6, hostent, socklen_t};
use softib_hostnet::{Lookup, may_be_a_hosts};
use softib_sys::process::set_errno;

use super::address::{put_text, text};
use super::{intercept, on_network};

unsafe extern "C" {
    fn __h_errno_location() -> *mut c_int;
}

const NETDB_INTERNAL: c_int = -1;
const HOST_NOT_FOUND: c_int = 1;
const NO_DATA: c_int = 4;

struct Record {
    names: (String, Option<String>),
    address: IpAddr,
}

/// The error is for `h_errno`.
type Answer = Result<Record, c_int>;

/// All that a `hostent` points to.
#[repr(C)]
struct Storage {
    aliases: [*mut c_char; 2],
    addresses: [*mut c_char; 2],
    address: [u8; 16],
    /// A host's name has at most 63 bytes, and an interface's may follow it.
    names: [[c_char; 80]; 2],
}

fn answer(lookup: Lookup<Answer>) -> Option<Answer> {
    match lookup {
        Lookup::Found(answer) => Some(answer),
        Lookup::Missing => Some(Err(HOST_NOT_FOUND)),
        Lookup::Foreign => None,
    }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn by_name(name: *const c_char, family: c_int) -> Option<Answer> {
    // SAFETY: the caller's promise.
    let name = unsafe { text(name) }?;
    on_network(|network| {
        answer(network.resolve(name).map(|interface| match family {
            AF_INET => Ok(Record { names: network.plan.names_of(interface), address: interface.ipv4.into() }),
            // A link-local address is of no use without its scope, for which a `hostent` has no place.
            _ => Err(NO_DATA),
        }))
    })
}

/// # Safety
/// `address` is null or has `length` bytes.
unsafe fn by_address(address: *const c_void, length: socklen_t, family: c_int) -> Option<Answer> {
    // SAFETY: the caller's promise.
    let address: IpAddr = unsafe {
        match (family, length) {
            (AF_INET, 4) => (*address.cast::<[u8; 4]>().as_ref()?).into(),
            (AF_INET6, 16) => (*address.cast::<[u8; 16]>().as_ref()?).into(),
            _ => return None,
        }
    };
    may_be_a_hosts(address).then(|| {
        on_network(|network| {
            answer(
                network
                    .owner_of(address)
                    .map(|owner| Ok(Record { names: network.plan.names_of(owner), address })),
            )
        })
    })?
}

impl Record {
    /// # Safety
    /// `place` is valid to write.
    unsafe fn store(&self, place: *mut Storage) -> hostent {
        let (family, bytes) = match self.address {
            IpAddr::V4(address) => (AF_INET, &address.octets()[..]),
            IpAddr::V6(address) => (AF_INET6, &address.octets()[..]),
        };
        // SAFETY: the caller's promise. Zeros are valid for every field, and end both lists.
        unsafe {
            place.write_bytes(0, 1);
            let Storage { aliases, addresses, address, names: [name, alias] } = &mut *place;
            address[..bytes.len()].copy_from_slice(bytes);
            addresses[0] = address.as_mut_ptr().cast();
            put_text(name.as_mut_ptr(), name.len() - 1, &self.names.0);
            if let Some(text) = &self.names.1 {
                put_text(alias.as_mut_ptr(), alias.len() - 1, text);
                aliases[0] = alias.as_mut_ptr();
            }
            hostent {
                h_name: name.as_mut_ptr(),
                h_aliases: aliases.as_mut_ptr(),
                h_addrtype: family,
                h_length: bytes.len() as c_int,
                h_addr_list: addresses.as_mut_ptr(),
            }
        }
    }
}

/// Leaves an answer where the next one of this thread will overwrite it.
fn in_shared_place(answer: Answer) -> *mut hostent {
    thread_local! {
        static PLACE: UnsafeCell<MaybeUninit<(hostent, Storage)>> = const { UnsafeCell::new(MaybeUninit::uninit()) };
    }
    // SAFETY: the place is this thread's, and so is `h_errno`.
    unsafe {
        let place = PLACE.with(|place| place.get().cast::<(hostent, Storage)>());
        match answer {
            Ok(record) => {
                (&raw mut (*place).0).write(record.store(&raw mut (*place).1));
                &raw mut (*place).0
            }
            Err(error) => {
                *__h_errno_location() = error;
                ptr::null_mut()
            }
        }
    }
}

/// # Safety
/// The other arguments are the last five of `gethostbyname_r`.
unsafe fn in_buffer(
    answer: Answer,
    entry: *mut hostent,
    (buffer, room): (*mut c_char, usize),
    result: *mut *mut hostent,
    error: *mut c_int,
) -> c_int {
    let padding = buffer.align_offset(align_of::<Storage>());
    // SAFETY: the caller's promise, and the storage is aligned and within the buffer.
    unsafe {
        *result = ptr::null_mut();
        match answer {
            Err(why) => *error = why,
            Ok(_) if room < padding + size_of::<Storage>() => {
                *error = NETDB_INTERNAL;
                set_errno(libc::ERANGE);
                return libc::ERANGE;
            }
            Ok(record) => {
                entry.write(record.store(buffer.add(padding).cast()));
                (*result, *error) = (entry, 0);
            }
        }
    }
    0
}

intercept! {
    fn gethostbyname(name: *const c_char) -> *mut hostent, else real {
        by_name(name, AF_INET).map_or_else(|| real(name), in_shared_place)
    }

    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut hostent, else real {
        by_name(name, family).map_or_else(|| real(name, family), in_shared_place)
    }

    fn gethostbyaddr(address: *const c_void, length: socklen_t, family: c_int) -> *mut hostent, else real {
        by_address(address, length, family).map_or_else(|| real(address, length, family), in_shared_place)
    }

    fn gethostbyname_r(
        name: *const c_char,
        entry: *mut hostent, buffer: *mut c_char, room: usize, result: *mut *mut hostent, error: *mut c_int
    ) -> c_int, else real {
        match by_name(name, AF_INET) {
            Some(answer) => in_buffer(answer, entry, (buffer, room), result, error),
            None => real(name, entry, buffer, room, result, error),
        }
    }

    fn gethostbyname2_r(
        name: *const c_char, family: c_int,
        entry: *mut hostent, buffer: *mut c_char, room: usize, result: *mut *mut hostent, error: *mut c_int
    ) -> c_int, else real {
        match by_name(name, family) {
            Some(answer) => in_buffer(answer, entry, (buffer, room), result, error),
            None => real(name, family, entry, buffer, room, result, error),
        }
    }

    fn gethostbyaddr_r(
        address: *const c_void, length: socklen_t, family: c_int,
        entry: *mut hostent, buffer: *mut c_char, room: usize, result: *mut *mut hostent, error: *mut c_int
    ) -> c_int, else real {
        match by_address(address, length, family) {
            Some(answer) => in_buffer(answer, entry, (buffer, room), result, error),
            None => real(address, length, family, entry, buffer, room, result, error),
        }
    }
}
