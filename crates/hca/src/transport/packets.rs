//! The packets that would carry a request and its answer (IBA 5.2), for PSNs and port counters.

use softib_fabric::Traffic;
use softib_shm::meter::Count;
use softib_wire::Mtu;
use softib_wire::transport::{packet_count, size};

use crate::request::{Progress, Request};
use crate::verbs::Operation;

/// How many PSNs a request takes. A read takes one for each packet of its response.
#[inline]
pub fn psn_count(request: &Request, path_mtu: Option<Mtu>) -> u32 {
    match (request.operation, path_mtu) {
        (operation, _) if operation.is_local() || request.progress.get() == Progress::Done => 0,
        (_, Some(mtu)) => packet_count(request.length as u32, mtu),
        (_, None) => 1,
    }
}

/// Port counters take in everything from the LRH to the ICRC.
#[inline]
pub fn traffic(packets: u32, extended_headers: u32, payload: u32, is_global: bool) -> Count {
    let each = size::LRH + size::BTH + size::ICRC + if is_global { size::GRH } else { 0 };
    let headers = u64::from(packets) * u64::from(each) + u64::from(extended_headers);
    let words = headers / 4 + u64::from(payload.div_ceil(4));
    Count { traffic: Traffic { packets: packets.into(), words }, payload }
}

/// The headers between a request's BTH and its payload, over all its packets.
#[inline]
pub fn extended_headers(request: &Request) -> u32 {
    let datagram = if request.datagram.is_some() { size::DETH } else { 0 };
    match request.operation {
        Operation::SendWithImmediate(_) | Operation::SendWithInvalidate(_) => datagram + size::IMMEDIATE,
        Operation::Write(_) | Operation::AtomicWrite(_) | Operation::Read(_) => size::RETH,
        Operation::WriteWithImmediate(..) => size::RETH + size::IMMEDIATE,
        Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => size::ATOMIC_ETH,
        _ => datagram,
    }
}

#[inline]
pub fn outbound(request: &Request, mtu: Mtu, is_global: bool) -> Count {
    let payload = if request.operation.fetches() { 0 } else { request.length as u32 };
    traffic(packet_count(payload, mtu), extended_headers(request), payload, is_global)
}

#[inline]
pub fn answer(request: &Request, mtu: Mtu, is_global: bool) -> Count {
    match request.operation {
        Operation::Read(_) => {
            // The first and last packets of a response carry an acknowledgement.
            let packets = packet_count(request.length as u32, mtu);
            traffic(packets, packets.min(2) * size::AETH, request.length as u32, is_global)
        }
        operation if operation.fetches() => atomic_answer(is_global),
        _ => traffic(1, size::AETH, 0, is_global),
    }
}

/// The value that an atomic found travels in a header, but is its payload to a meter.
#[inline]
pub fn atomic_answer(is_global: bool) -> Count {
    traffic(1, size::AETH, size::ATOMIC_ACK_ETH, is_global)
}
