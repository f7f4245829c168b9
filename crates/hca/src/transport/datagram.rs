//! A datagram on a probed path, where it is a real packet until it reaches its port.

use softib_fabric::PortId;
use softib_sys::local::Local;
use softib_transport::batch;
use softib_wire::Pkey;
use softib_wire::packet::{Body, Deth, Headers};

use super::destination::Destination;
use super::halt::Halt;
use super::local;
use super::origin::Origin;
use super::probe::{PacketSender, Way};
use super::uplink::Unsent;
use crate::request::Request;
use crate::verbs::{Operation, SendFlags};

/// How far a datagram has got.
pub enum Departure {
    /// It is at its port. For a multicast that has lost copies, it is at these.
    Arrived(Option<Vec<PortId>>),
    /// The gateway has it.
    Left,
}

#[cold]
pub(super) fn depart(
    origin: &Origin<'_>,
    Destination { path, probe, meter, .. }: &Destination,
    request: &Request,
    local: &[Local<'_>],
) -> Result<Departure, Halt> {
    let exit = probe.as_deref().and_then(|probe| probe.exit.as_ref());
    let deth = Deth { qkey: request.datagram.map_or(0, |datagram| datagram.qkey), source: origin.qpn };
    let immediate = match request.operation {
        Operation::SendWithImmediate(data) => Some(data.to_ne_bytes()),
        _ => None,
    };
    let headers = Headers {
        psn: origin.attributes.sq_psn,
        is_solicited: request.flags.contains(SendFlags::SOLICITED),
        body: Body::Datagram(deth, immediate),
        ..Headers::datagram(exit.map_or(path.flow.pkey, |_| Pkey::DEFAULT), path.qpn, deth)
    };
    let (mut packet, length) = (Vec::new(), request.length as usize);
    local::load_by_kernel(origin, local, Local::of_mut(headers.emit(length, &mut packet)))?;
    let mut sender = PacketSender::new(origin, path, probe.as_deref(), meter);
    if path.flow.dlid.is_multicast() {
        return Ok(Departure::Arrived(sender.scatter(&packet)));
    }
    sender.carry(Way::There, &packet).map_err(Halt::NoAnswer)?;
    let Some(exit) = exit else { return Ok(Departure::Arrived(None)) };
    let mut bytes = Vec::new();
    exit.as_ref()
        .map_err(String::clone)
        .and_then(|exit| exit.admit(length))
        .map_err(Halt::NoAnswer)?
        .begin(&mut bytes);
    batch::add(&mut bytes, 0, |out| out.extend_from_slice(&packet));
    batch::end(&mut bytes);
    match origin.device.uplink().send(origin.device, &[Local::of(&bytes)]) {
        Err(Unsent::Lost(why)) => Err(Halt::NoAnswer(why)),
        _ => Ok(Departure::Left),
    }
}
