//! The connection manager's messages as they cross. Only a request names a path, so most pass as they are.
//!
//! A manager tells connections apart by their peers' GUIDs, and two fabrics may well have the same ones. So across the
//! gateway a node has a GUID that is made from its address.

use std::net::Ipv4Addr;

use softib_hca::limits::MAX_READS;
use softib_wire::cm::{Body, Lookup, Message, Reason, Reject, Reply, Request, Subject};
use softib_wire::mad::Mad;
use softib_wire::roce::HOP_LIMIT;
use softib_wire::{Gid, Guid, Lid, Mtu, Pkey, Sl};

/// A host's port, as a request from outside must name it.
pub struct Inside {
    pub address: Ipv4Addr,
    pub gid: Gid,
    /// The port's LID, and the gateway's. Both are permissive on RoCE.
    pub lids: [Lid; 2],
    pub pkey: Pkey,
    /// The most that the way from the Ethernet carries.
    pub mtu: Mtu,
}

pub enum Refusal {
    Dropped(&'static str),
    /// With the REJ to send.
    Rejected(String, Box<Mad>),
}

/// A host's message, as RoCE has it. `None` for a MAD that is not the connection manager's.
pub fn outward(mad: &Mad, own: Ipv4Addr) -> Option<Mad> {
    let message = Message::parse(mad)?;
    let body = match with_guid_of(own, message.body) {
        Body::Request(request) => Body::Request(Request {
            local_gid: Gid::from_ip(own.into()),
            local_lid: Lid::PERMISSIVE,
            remote_lid: Lid::PERMISSIVE,
            pkey: Pkey::DEFAULT,
            sl: Sl::ZERO,
            ..request
        }),
        Body::Lookup(lookup) => Body::Lookup(Lookup { pkey: Pkey::DEFAULT, ..lookup }),
        body @ (Body::Reply(_) | Body::Reject(Reject { reason: Reason::TIMEOUT, .. })) => body,
        _ => return Some(*mad),
    };
    Some(Message { body, ..message }.emit())
}

/// An external node's message, as the fabric has it.
pub fn inward(mad: &Mad, external: Ipv4Addr, inside: &Inside) -> Result<Mad, Refusal> {
    let message = Message::parse(mad).ok_or(Refusal::Dropped("only the connection manager's MADs cross"))?;
    let body = match with_guid_of(external, message.body) {
        // Its GID says where the host's QP will send.
        Body::Request(request) if request.local_gid != Gid::from_ip(external.into()) => {
            return Err(Refusal::Dropped("it is a connection request in another's name"));
        }
        Body::Request(request) => {
            let refuse = |reason, why: String| {
                let reject = Reject {
                    remote_id: request.local_id,
                    subject: Subject::REQUEST,
                    reason,
                    ..Reject::default()
                };
                Err(Refusal::Rejected(
                    why,
                    Box::new(Message { modifier: 0, body: Body::Reject(reject), ..message }.emit()),
                ))
            };
            if request.remote_gid != Gid::from_ip(inside.address.into()) {
                return refuse(Reason::INVALID_GID, format!("it is for GID {}", request.remote_gid));
            }
            if Mtu::from_code(request.mtu).is_none_or(|mtu| mtu > inside.mtu) {
                let why =
                    format!("its MTU is more than the {} that the gateway's links carry", inside.mtu.bytes());
                return refuse(Reason::INVALID_MTU, why);
            }
            let [remote_lid, local_lid] = inside.lids;
            // A hop limit makes the host's packets have a GRH.
            let (remote_gid, pkey, sl, hop_limit) = (inside.gid, inside.pkey, Sl::ZERO, HOP_LIMIT);
            let (responder_resources, initiator_depth) =
                depths(request.responder_resources, request.initiator_depth);
            let request = Request { responder_resources, initiator_depth, ..request };
            Body::Request(Request { remote_gid, remote_lid, local_lid, pkey, sl, hop_limit, ..request })
        }
        Body::Reply(reply) => {
            let (responder_resources, initiator_depth) =
                depths(reply.responder_resources, reply.initiator_depth);
            Body::Reply(Reply { responder_resources, initiator_depth, ..reply })
        }
        Body::Lookup(lookup) => Body::Lookup(Lookup { pkey: inside.pkey, ..lookup }),
        body @ Body::Reject(Reject { reason: Reason::TIMEOUT, .. }) => body,
        _ => return Ok(*mad),
    };
    Ok(Message { body, ..message }.emit())
}

fn with_guid_of(address: Ipv4Addr, body: Body) -> Body {
    const LOCALLY_ADMINISTERED: u64 = 2 << 56;
    let local_guid = Guid(LOCALLY_ADMINISTERED | u64::from(address.to_bits()));
    match body {
        Body::Request(request) => Body::Request(Request { local_guid, ..request }),
        Body::Reply(reply) => Body::Reply(Reply { local_guid, ..reply }),
        Body::Reject(reject) => Body::Reject(Reject { local_guid, ..reject }),
        body => body,
    }
}

/// Lowers both to what a host's QP can be set to. Soft-RoCE offers 128 reads at a time, and the gateway's responder
/// still takes that many.
fn depths(responder_resources: u8, initiator_depth: u8) -> (u8, u8) {
    (responder_resources.min(MAX_READS), initiator_depth.min(MAX_READS))
}
