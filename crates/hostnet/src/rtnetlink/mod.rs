//! Answers to rtnetlink's questions about links, addresses and routes.
//!
//! The program keeps its real netlink socket, and may wait on it with `poll`. So our answer must make that socket
//! readable, and yet nothing may be remembered between the program's calls. It goes like this:
//!
//! 1. When the program sends a request that we are to answer, we put it in the body of a message that the kernel
//!    does not accept, and send that.
//! 2. The kernel queues an error on the socket. A netlink error quotes the whole message that caused it.
//! 3. When the program reads that error, we find its own request in the quotation, and give it our answer instead.

pub mod mtus;
pub mod nldev;

use std::net::IpAddr;

use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::netlink::{
    self, ACK, Answer, DONE, DUMP, ERROR, Header, MULTI, REQUEST, attribute, find_attribute, text,
};
use super::{Link, Network, is_infiniband_name};

pub(super) const NEW_LINK: u16 = 16;
const GET_LINK: u16 = 18;
const SET_LINK: u16 = 19;
const NEW_ADDRESS: u16 = 20;
const GET_ADDRESS: u16 = 22;
const NEW_ROUTE: u16 = 24;
const GET_ROUTE: u16 = 26;

pub(super) const IFLA_ADDRESS: u16 = 1;
pub(super) const IFLA_BROADCAST: u16 = 2;
pub(super) const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_QDISC: u16 = 6;
const IFLA_TXQLEN: u16 = 13;
const IFLA_OPERSTATE: u16 = 16;
const IFLA_LINKMODE: u16 = 17;
const IFLA_GROUP: u16 = 27;
const IFLA_CARRIER: u16 = 33;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;
const IFA_BROADCAST: u16 = 4;
const IFA_CACHEINFO: u16 = 6;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_PREFSRC: u16 = 7;
const RTA_TABLE: u16 = 15;

const INET: u8 = 2;
const INET6: u8 = 10;
const SCOPE_UNIVERSE: u8 = 0;
const SCOPE_LINK: u8 = 253;
const SCOPE_HOST: u8 = 254;
const MAIN_TABLE: u8 = 254;
const PERMANENT: u8 = 0x80;
const FROM_KERNEL: u8 = 2;
/// `RTM_F_CLONED`, which marks an answer that is no entry of a table.
const LOOKED_UP: u32 = 0x200;
const UNICAST: u8 = 1;
const LOCAL: u8 = 2;
/// `struct rtmsg`'s size.
const ROUTE_HEADER: usize = 12;

/// The header that wraps a request. It names a link that no machine has, so the kernel refuses it.
const WRAPPER: LinkHeader =
    LinkHeader { family: 0, hardware_type: 0, index: 0x7f50_f71b, flags: 0, change: 0 };
/// A request that is longer than this is not one of ours.
const LONGEST_REQUEST: usize = 512;
/// Enough of a datagram for [`Network::unwrap_reply`].
pub const LONGEST_REFUSAL: usize = 2 * LONGEST_REQUEST;

/// `struct ifinfomsg`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct LinkHeader {
    pub family: u16,
    pub hardware_type: u16,
    pub index: u32,
    pub flags: u32,
    pub change: u32,
}

impl Network {
    /// What to send to the kernel in place of a datagram, if any of its requests are ours.
    pub fn wrap_requests(&self, datagram: &[u8]) -> Option<Vec<u8>> {
        let (mut wrapped, mut any_is_ours) = (Vec::new(), false);
        for (header, body) in netlink::messages(datagram) {
            let request = netlink::message(header, body);
            let Some(answer) = self.answer(header, body).filter(|_| body.len() <= LONGEST_REQUEST) else {
                wrapped.extend(request);
                continue;
            };
            // As in Linux, a dump's end is a datagram of its own. UCX looks for it only at the start of one.
            let end = netlink::message(Header { kind: DONE, ..header }, &[]);
            let parts = match answer {
                Answer::Many(_, bodies) if bodies.is_empty() => vec![end],
                Answer::Many(..) => vec![request, end],
                _ => vec![request],
            };
            for part in parts {
                let body = [WRAPPER.as_bytes(), &attribute(0, &part)].concat();
                wrapped.extend(netlink::message(Header { kind: GET_LINK, flags: REQUEST, ..header }, &body));
            }
            any_is_ours = true;
        }
        any_is_ours.then_some(wrapped)
    }

    /// What the program is to read in place of a datagram, if the datagram is the kernel's refusal of a wrapped
    /// request.
    pub fn unwrap_reply(&self, datagram: &[u8]) -> Option<Vec<u8>> {
        let (refusal, body) =
            netlink::messages(datagram).next().filter(|(header, _)| header.kind == ERROR)?;
        let (_, envelope) = netlink::messages(body.get(4..)?).next()?;
        let request = find_attribute(envelope.strip_prefix(WRAPPER.as_bytes())?, 0)?;
        let (header, body) = netlink::messages(request).next()?;

        let reply = |kind, flags, body: &[u8]| netlink::message(Header { kind, flags, ..refusal }, body);
        if header.kind == DONE {
            return Some(reply(DONE, MULTI, &[0; 4]));
        }
        Some(match self.answer(header, body)? {
            Answer::Many(kind, bodies) => bodies.iter().flat_map(|body| reply(kind, MULTI, body)).collect(),
            Answer::One(kind, body) if header.flags & ACK == 0 => reply(kind, 0, &body),
            Answer::One(kind, body) => {
                [reply(kind, 0, &body), reply(ERROR, 0, &[&[0; 4], header.as_bytes()].concat())].concat()
            }
            Answer::Refused(errno) => {
                reply(ERROR, 0, &[(-errno.raw_os_error()).as_bytes(), request].concat())
            }
        })
    }

    /// `None` leaves the request to the kernel.
    fn answer(&self, header: Header, body: &[u8]) -> Option<Answer> {
        if nldev::is_request(header) {
            return Some(self.answer_nldev(header, body));
        }
        let family = *body.first().filter(|_| header.flags & REQUEST != 0 && !self.plan.has_namespaces())?;
        let each_link = |describe: fn(&Link) -> Vec<Vec<u8>>| {
            let mut bodies: Vec<_> = self.links().iter().flat_map(describe).collect();
            // Each body starts with its family. Linux gives all families for one that it has no table of.
            bodies.retain(|body| body[0] == family || ![INET, INET6].contains(&family));
            bodies.sort_by_key(|body| body[0]);
            bodies
        };
        match (header.kind, header.flags & DUMP != 0) {
            (GET_LINK, true) => {
                Some(Answer::Many(NEW_LINK, self.links().iter().map(describe_link).collect()))
            }
            (GET_ADDRESS, true) => Some(Answer::Many(NEW_ADDRESS, each_link(describe_addresses))),
            (GET_ROUTE, true) => Some(Answer::Many(NEW_ROUTE, each_link(describe_subnets))),
            (GET_ROUTE, false) => self.find_route(body.get(ROUTE_HEADER..)?),
            (NEW_LINK..=SET_LINK, _) => self.find_link(header.kind, body),
            _ => None,
        }
    }

    fn find_link(&self, kind: u16, body: &[u8]) -> Option<Answer> {
        let (asked, attributes) = LinkHeader::read_from_prefix(body).ok()?;
        let interface = if asked.index == 0 {
            let name = find_attribute(attributes, IFLA_IFNAME)?.split(|byte| *byte == 0).next()?;
            is_infiniband_name(name).then(|| self.interface_named(name))?
        } else {
            Some(self.interface_with_index(asked.index)?)
        };
        Some(match interface {
            None => Answer::Refused(Errno::NODEV),
            Some(interface) if kind == GET_LINK => {
                Answer::One(NEW_LINK, describe_link(&self.link(interface)))
            }
            Some(_) => Answer::Refused(Errno::PERM),
        })
    }

    fn find_route(&self, attributes: &[u8]) -> Option<Answer> {
        let bytes = find_attribute(attributes, RTA_DST)?;
        let destination = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        let destination = destination.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
        let target = self.plan.interface_at(destination);
        if target.is_none() && !matches!(destination, IpAddr::V4(address) if self.plan.is_in_subnet(address))
        {
            return None;
        }
        let chosen = find_attribute(attributes, RTA_OIF).and_then(|index| u32::read_from_bytes(index).ok());
        let from = chosen.and_then(|index| self.interface_with_index(index));
        let from =
            from.or(target.map(|target| self.interface_towards(target))).unwrap_or(self.first_interface());
        let source = if destination.is_ipv4() { from.ipv4.into() } else { from.link_local().into() };
        let (kind, index) = if source == destination { (LOCAL, 1) } else { (UNICAST, from.ifindex) };
        let route =
            describe_route((destination, 8 * bytes.len() as u8), [0, SCOPE_UNIVERSE, kind], index, source);
        Some(Answer::One(NEW_ROUTE, route))
    }
}

fn address(kind: u16, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => attribute(kind, &address.octets()),
        IpAddr::V6(address) => attribute(kind, &address.octets()),
    }
}

fn family_of(address: IpAddr) -> u8 {
    if address.is_ipv4() { INET } else { INET6 }
}

fn describe_link(link: &Link) -> Vec<u8> {
    // RFC 2863's unknown, up and down.
    let (state, queueing) = match (link.is_loopback(), link.has_carrier) {
        (true, _) => (0, "noqueue"),
        (false, true) => (6, "mq"),
        (false, false) => (2, "mq"),
    };
    let (hardware_type, index, flags) = (link.hardware_type, link.index, link.flags());
    [
        LinkHeader { family: 0, hardware_type, index, flags, change: 0 }.as_bytes().to_vec(),
        text(IFLA_IFNAME, &link.name),
        attribute(IFLA_TXQLEN, link.queue_length.as_bytes()),
        attribute(IFLA_OPERSTATE, &[state]),
        attribute(IFLA_LINKMODE, &[0]),
        attribute(IFLA_MTU, link.mtu.as_bytes()),
        attribute(IFLA_GROUP, &[0; 4]),
        text(IFLA_QDISC, queueing),
        attribute(IFLA_CARRIER, &[link.has_carrier.into()]),
        attribute(IFLA_ADDRESS, &link.hardware_address),
        attribute(IFLA_BROADCAST, &link.hardware_broadcast),
    ]
    .concat()
}

fn describe_addresses(link: &Link) -> Vec<Vec<u8>> {
    let describe = |own: IpAddr, prefix, scope| {
        let scope = if link.is_loopback() { SCOPE_HOST } else { scope };
        let for_ever = attribute(IFA_CACHEINFO, [u32::MAX, u32::MAX, 0, 0].as_bytes());
        [
            &[family_of(own), prefix, PERMANENT, scope],
            link.index.as_bytes(),
            &address(IFA_ADDRESS, own),
            &for_ever,
        ]
        .concat()
    };
    let (own, prefix) = link.ipv4;
    let mut ipv4 = describe(own.into(), prefix, SCOPE_UNIVERSE);
    ipv4.extend(address(IFA_LOCAL, own.into()));
    ipv4.extend(link.broadcast().into_iter().flat_map(|all| address(IFA_BROADCAST, all.into())));
    ipv4.extend(text(IFA_LABEL, &link.name));
    [ipv4]
        .into_iter()
        .chain(link.ipv6.map(|(own, prefix)| describe(own.into(), prefix, SCOPE_LINK)))
        .collect()
}

fn describe_subnets(link: &Link) -> Vec<Vec<u8>> {
    let describe =
        |subnet, scope, own| describe_route(subnet, [FROM_KERNEL, scope, UNICAST], link.index, own);
    let (own, prefix) = link.ipv4;
    let ipv4 = describe(((own & link.netmask()).into(), prefix), SCOPE_LINK, own.into());
    let ipv6 = link.ipv6.map(|(own, prefix)| {
        let subnet = own.to_bits() & u128::MAX << (128 - prefix);
        describe((IpAddr::V6(subnet.into()), prefix), SCOPE_UNIVERSE, own.into())
    });
    [ipv4].into_iter().chain(ipv6).filter(|_| !link.is_loopback()).collect()
}

fn describe_route(
    (to, prefix): (IpAddr, u8),
    [origin, scope, kind]: [u8; 3],
    index: u32,
    from: IpAddr,
) -> Vec<u8> {
    let flags = if origin == FROM_KERNEL { 0 } else { LOOKED_UP };
    [
        vec![family_of(to), prefix, 0, 0, MAIN_TABLE, origin, scope, kind],
        flags.as_bytes().to_vec(),
        attribute(RTA_TABLE, u32::from(MAIN_TABLE).as_bytes()),
        address(RTA_DST, to),
        address(RTA_PREFSRC, from),
        attribute(RTA_OIF, index.as_bytes()),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What the kernel sends back for a request that fails.
    fn refusal(request: &[u8]) -> Vec<u8> {
        let (header, _) = netlink::messages(request).next().unwrap();
        netlink::message(
            Header { kind: ERROR, flags: 0, port: 77, ..header },
            &[(-19).as_bytes(), request].concat(),
        )
    }

    fn bodies() -> impl Strategy<Value = Vec<u8>> {
        let piece = prop_oneof![
            prop::collection::vec(any::<u8>(), 0..20),
            Just(vec![0; 12]),
            Just(vec![0; 16]),
            Just(text(IFLA_IFNAME, "ib1")),
            Just(attribute(RTA_DST, &[127, 77, 0, 3])),
        ];
        prop::collection::vec(piece, 0..4).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_wrapped_request_gets_a_whole_answer(
            kind in prop_oneof![16..28u16, 0x1400..0x1418u16],
            flags in prop::sample::select(vec![REQUEST, REQUEST | ACK, REQUEST | DUMP]),
            sequence: u32,
            body in bodies(),
        ) {
            let network = Network::sample();
            let request = netlink::message(Header { kind, flags, sequence, ..Header::default() }, &body);
            prop_assert_eq!(network.unwrap_reply(&refusal(&request)), None);
            if let Some(wrapped) = network.wrap_requests(&request) {
                let envelopes = netlink::messages(&wrapped).map(|(header, body)| netlink::message(header, body));
                let datagrams: Vec<_> = envelopes.map(|one| network.unwrap_reply(&refusal(&one)).unwrap()).collect();
                for datagram in &datagrams {
                    prop_assert!(netlink::messages(datagram).skip(1).all(|(header, _)| header.kind != DONE));
                }
                let reply = datagrams.concat();
                let headers: Vec<_> = netlink::messages(&reply).map(|(header, _)| header).collect();
                prop_assert_eq!(headers.iter().map(|header| header.length.next_multiple_of(4)).sum::<u32>(), reply.len() as u32);
                prop_assert!(headers.iter().all(|header| (header.sequence, header.port) == (sequence, 77)));
                prop_assert_eq!(headers[0].flags == MULTI, headers[headers.len() - 1].kind == DONE);
            }
        }

        #[test]
        fn a_damaged_datagram_is_left_alone_or_answered(place: prop::sample::Index, byte: u8, cut: prop::sample::Index) {
            let network = Network::sample();
            let request = netlink::message(Header { kind: GET_ADDRESS, flags: REQUEST | DUMP, ..Header::default() }, &[0; 8]);
            let mut datagram = refusal(&network.wrap_requests(&request).unwrap());
            prop_assert_eq!(network.unwrap_reply(&datagram[..cut.index(datagram.len())]), None);
            *place.get_mut(&mut datagram) = byte;
            prop_assert!(network.unwrap_reply(&datagram).is_none_or(|reply| netlink::messages(&reply).count() > 0));
        }
    }
}
