//! Between the verbs' operations and those of packets. Programs give immediate data in the wire's order, and keys in
//! their own.

use softib_transport::{self as packets, Work};
use softib_wire::packet::{AtomicEth, Reth, Trailer};

use crate::request::Request;
use crate::verbs::{Key, Operation, Remote, RemoteAddress, Rkey, SendFlags};

/// `None` for a request that sends nothing.
pub fn work(request: &Request) -> Option<Work> {
    let length = request.length as u32;
    let range = |remote: Remote| Reth { address: remote.address.0, rkey: remote.rkey.get(), length };
    let word = |remote: Remote, swap_or_add, compare| AtomicEth {
        address: remote.address.0,
        rkey: remote.rkey.get(),
        swap_or_add,
        compare,
    };
    let operation = match request.operation {
        Operation::Send => packets::Operation::Send(length, None),
        Operation::SendWithImmediate(data) => {
            packets::Operation::Send(length, Some(Trailer::Immediate(data.to_ne_bytes())))
        }
        Operation::SendWithInvalidate(rkey) => {
            packets::Operation::Send(length, Some(Trailer::Invalidate(rkey.get())))
        }
        Operation::Write(remote) => packets::Operation::Write(range(remote), None),
        Operation::WriteWithImmediate(remote, data) => {
            packets::Operation::Write(range(remote), Some(data.to_ne_bytes()))
        }
        Operation::AtomicWrite(remote) => packets::Operation::AtomicWrite(range(remote)),
        Operation::Read(remote) => packets::Operation::Read(range(remote)),
        Operation::CompareSwap { remote, compare, swap } => {
            packets::Operation::CompareSwap(word(remote, swap, compare))
        }
        Operation::FetchAdd { remote, add } => packets::Operation::FetchAdd(word(remote, add, 0)),
        Operation::Bind(_) | Operation::Invalidate(_) => return None,
    };
    let [is_solicited, has_fence] =
        [SendFlags::SOLICITED, SendFlags::FENCE].map(|flag| request.flags.contains(flag));
    Some(Work { operation, is_solicited, has_fence })
}

pub fn send(trailer: Option<Trailer>) -> Operation {
    match trailer {
        None => Operation::Send,
        Some(Trailer::Immediate(data)) => Operation::SendWithImmediate(u32::from_ne_bytes(data)),
        Some(Trailer::Invalidate(rkey)) => Operation::SendWithInvalidate(Rkey(Key(rkey))),
    }
}

pub fn remote(address: u64, rkey: u32) -> Remote {
    Remote { address: RemoteAddress(address), rkey: Rkey(Key(rkey)) }
}
