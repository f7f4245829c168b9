//! Hooks for the host's own name, and for `getaddrinfo` and `getnameinfo`.

use std::ffi::{CString, c_char, c_int, c_long};
use std::net::SocketAddr;
use std::{mem, ptr};

use libc::{AF_INET6, AF_UNSPEC, addrinfo, sockaddr, socklen_t};
use softib_hostnet::{Lookup, Network, may_be_a_hosts};

use super::address::{self, allocate_text, put_text, text};
use super::{intercept, on_host, on_network};
use crate::hooks::Failure;

/// # Safety
/// `into` has `room` bytes.
unsafe fn put_own_name(into: *mut c_char, room: usize) -> Option<c_int> {
    // SAFETY: the caller's promise.
    let fits = on_host(|host| (!into.is_null()).then(|| unsafe { put_text(into, room, &host.name) }))?;
    Some(if fits { 0 } else { Failure::with(libc::ENAMETOOLONG) })
}

/// The address in digits that a name stands for, and its canonical form.
fn in_digits(network: &Network, name: &str, hints: &addrinfo) -> Lookup<(String, String)> {
    if let Ok(address) = name.parse() {
        let is_ours = network.plan.interface_at(address).is_some();
        return if is_ours { Lookup::Found((name.to_owned(), name.to_owned())) } else { Lookup::Foreign };
    }
    if name.contains('%') {
        return network
            .scoped_address(name)
            .map(|(address, scope)| (format!("{address}%{scope}"), name.to_owned()));
    }
    if hints.ai_flags & libc::AI_NUMERICHOST != 0 {
        return Lookup::Foreign;
    }
    network.resolve(name).map(|interface| {
        let digits = match hints.ai_family == AF_INET6 && hints.ai_flags & libc::AI_V4MAPPED == 0 {
            true => format!("{}%{}", interface.link_local(), network.interface_towards(interface).ifindex),
            false => interface.ipv4.to_string(),
        };
        (digits, network.plan.names_of(interface).0)
    })
}

/// What `getnameinfo` says of an address, or its error.
fn describe(network: &Network, address: SocketAddr, flags: c_int) -> Option<Result<String, c_int>> {
    let scope = match address {
        SocketAddr::V6(address) => network.interface_with_index(address.scope_id()),
        SocketAddr::V4(_) => None,
    };
    Some(match (network.owner_of(address.ip()), scope) {
        (Lookup::Foreign, None) => return None,
        (Lookup::Found(owner), _) if flags & libc::NI_NUMERICHOST == 0 => Ok(network.plan.names_of(owner).0),
        _ if flags & libc::NI_NAMEREQD != 0 => Err(libc::EAI_NONAME),
        (_, Some(scope)) => Ok(format!("{}%{}", address.ip(), scope.name())),
        (_, None) => Ok(address.ip().to_string()),
    })
}

intercept! {
    fn gethostname(into: *mut c_char, room: usize) -> c_int, else real {
        put_own_name(into, room).unwrap_or_else(|| real(into, room))
    }

    fn __gethostname_chk(into: *mut c_char, room: usize, size: usize) -> c_int, else real {
        (room <= size).then(|| put_own_name(into, room)).flatten().unwrap_or_else(|| real(into, room, size))
    }

    fn uname(system: *mut libc::utsname) -> c_int, else real {
        let result = real(system);
        if result == 0 {
            let name = &mut (*system).nodename;
            put_own_name(name.as_mut_ptr(), name.len());
        }
        result
    }

    fn gethostid() -> c_long, else real {
        on_network(|network| Some(network.host_id().into())).unwrap_or_else(real)
    }

    // libc makes the results, from digits, so that services and `freeaddrinfo` need nothing of ours.
    fn getaddrinfo(node: *const c_char, service: *const c_char, hints: *const addrinfo, list: *mut *mut addrinfo)
        -> c_int, else real
    {
        let mut wanted = hints.as_ref().copied().unwrap_or(addrinfo { ai_flags: libc::AI_V4MAPPED, ..mem::zeroed() });
        // The host has addresses of both families, whatever the machine has.
        wanted.ai_flags &= !libc::AI_ADDRCONFIG;
        if node.is_null() && wanted.ai_family != AF_UNSPEC && on_host(Some).is_some() {
            return real(node, service, &raw const wanted, list);
        }
        let found = text(node).and_then(|name| on_network(|network| Some(in_digits(network, name, &wanted))));
        let (digits, canonical) = match found {
            Some(Lookup::Found(found)) => found,
            Some(Lookup::Missing) => return libc::EAI_NONAME,
            Some(Lookup::Foreign) | None => return real(node, service, hints, list),
        };
        wanted.ai_flags |= libc::AI_NUMERICHOST;
        let result = real(CString::new(digits).unwrap_or_default().as_ptr(), service, &raw const wanted, list);
        if result == 0 && wanted.ai_flags & libc::AI_CANONNAME != 0 {
            libc::free(mem::replace(&mut (**list).ai_canonname, allocate_text(&canonical)).cast());
        }
        result
    }

    fn getnameinfo(
        address: *const sockaddr, length: socklen_t, name: *mut c_char, room: socklen_t,
        service: *mut c_char, service_room: socklen_t, flags: c_int
    ) -> c_int, else real {
        let asked = address::read(address, length).filter(|asked| !name.is_null() && room != 0 && may_be_a_hosts(asked.ip()));
        match asked.and_then(|asked| on_network(|network| describe(network, asked, flags))) {
            None => real(address, length, name, room, service, service_room, flags),
            Some(Err(error)) => error,
            Some(Ok(text)) if !put_text(name, room as usize, &text) => libc::EAI_OVERFLOW,
            Some(Ok(_)) if service.is_null() => 0,
            Some(Ok(_)) => real(address, length, ptr::null_mut(), 0, service, service_room, flags & !libc::NI_NAMEREQD),
        }
    }
}
