//! MADs between an ordinary UD QP and a QP1, as when `srp_daemon` subscribes to traps.
//!
//! Every QP1 is in the daemon, so the daemon carries and counts these packets both ways. It wakes the device when one
//! has come, and the device then gives it to its own QP by the usual rules.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use softib_sys::local::Local;
use softib_sys::peer::Direction;
use softib_wire::Lid;
use softib_wire::mad::MAD_SIZE;
use softib_wire::message::{Message, Peer, QpMad};
use softib_wire::transport::{GENERAL_QKEY, Qpn};

use super::destination::{Destinations, Path};
use super::halt::Halt;
use super::local;
use super::origin::{Origin, Requester};
use crate::attributes::QpAttributes;
use crate::device::Device;
use crate::request::{Datagram, Request};
use crate::timers::Timer;
use crate::verbs::{Address, GlobalRoute, Operation, PdHandle, QpKind};

/// While a QP is busy, its MAD is offered this often, and for so long.
const RETRY: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_millis(500);
const MOST_WAITING: usize = 256;

#[cold]
pub(super) fn send(
    origin: &Origin<'_>,
    path: &Path,
    request: &Request,
    local: &[Local<'_>],
) -> Result<usize, Halt> {
    if request.length != MAD_SIZE as u64
        || request.datagram.is_none_or(|datagram| datagram.qkey != GENERAL_QKEY)
    {
        return Err(Halt::NoAnswer(format!(
            "QP1 takes only {MAD_SIZE} bytes with the Q_Key {GENERAL_QKEY:#x}"
        )));
    }
    let mut bytes = vec![0; MAD_SIZE];
    local::force(origin, Direction::FromPeer, Local::of_mut(&mut bytes), local)?;
    let Address { dlid: lid, sl, source_path_bits: path_bits, global, .. } = path.address;
    let QpAttributes { port, pkey_index, .. } = origin.attributes;
    let peer =
        Peer { lid, qpn: Qpn::GENERAL, sl, pkey_index, path_bits, gid: global.map(|route| route.dgid) };
    origin.device.has_sent_mad.store(true, Relaxed);
    origin.device.services.send_mad(QpMad { port, qpn: origin.qpn, message: Message { peer, bytes } });
    Ok(1)
}

/// The MADs that have come for a device's UD QPs.
#[derive(Default)]
pub struct ArrivedMads {
    waiting: VecDeque<(Instant, QpMad)>,
    /// The way to the QP of the first.
    destinations: Destinations,
}

impl ArrivedMads {
    /// Takes them from the daemon.
    pub fn fetch(&mut self, device: &Device) {
        if device.has_sent_mad.load(Relaxed) {
            let (deadline, room) = (device.scheduler.now() + PATIENCE, MOST_WAITING - self.waiting.len());
            self.waiting
                .extend(device.services.take_mads().into_iter().take(room).map(|mad| (deadline, mad)));
            self.deliver(device);
        }
    }

    /// As with any datagram, one that its QP does not take is dropped.
    pub fn deliver(&mut self, device: &Device) {
        while let Some((deadline, mad)) = self.waiting.front() {
            let now = device.scheduler.now();
            if matches!(offer(device, &mut self.destinations, mad), Err(Halt::Busy)) && now < *deadline {
                return device.set_timer(Timer::Mads, Some(now + RETRY));
            }
            self.waiting.pop_front();
            self.destinations = Destinations::default();
        }
    }
}

/// The MAD has crossed the fabric already, so it takes the port's way to itself, under its sender's addresses.
fn offer(device: &Device, destinations: &mut Destinations, mad: &QpMad) -> Result<(), Halt> {
    let (Message { peer, bytes }, pd) = (&mad.message, PdHandle(0));
    let id = device.port_id(mad.port).map_err(|error| Halt::NoAnswer(error.to_string()))?;
    let address = Address {
        port: mad.port,
        dlid: Lid(device.view.port(id).lid.0 | u16::from(peer.path_bits)),
        global: peer.gid.map(|_| GlobalRoute { dgid: device.view.gid(id), ..GlobalRoute::default() }),
        ..Address::default()
    };
    let attributes = QpAttributes { port: mad.port, pkey_index: peer.pkey_index, ..QpAttributes::default() };
    let sender = Requester {
        qpn: peer.qpn,
        kind: QpKind::Ud,
        pd,
        blocks_own_multicast: false,
        external: None,
        attributes,
    };
    let origin = sender.on(device, false);
    let mut request = Request::arrived(Operation::Send, bytes.len() as u32, false);
    request.datagram = Some(Datagram { address, pd, qpn: mad.qpn, qkey: GENERAL_QKEY });

    let destination = destinations.select(&origin, &request)?;
    let path = &mut destination.path;
    (path.slid, path.sl, path.sgid) = (peer.lid, peer.sl, peer.gid.unwrap_or_default());
    // A limited member's key would not admit itself.
    path.flow.pkey = path.flow.pkey.as_full();
    destination.cache.enter(&origin, path, |direct| {
        let inbound = direct.inbound(&request, attributes.sq_psn);
        direct.admit(&request, &inbound).and_then(|_| direct.receive(&request, &inbound, &[Local::of(bytes)]))
    })
}
