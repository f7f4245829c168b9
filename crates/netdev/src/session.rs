//! An interface's time on the fabric, from when its port is Active until it is not: its QPs, and what carries each way.

use std::collections::HashMap;
use std::time::Instant;

use softib_cm::{Job, Offer, Order, Progress, Wiring};
use softib_hca::{Address, AhHandle, GlobalRoute, Group, VerbError};
use softib_ipoib::{Destination, Output, Sender, WayId, Ways};
use softib_wire::roce::HOP_LIMIT;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Pkey, PortId};

use crate::adapter::{Adapter, Qp, Target, Transport};
use crate::daemon::Daemon;

/// The tag of the job that listens for connections. No real way has this number.
const LISTENER: WayId = WayId(0);

/// Where an interface is on the fabric.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The fabric's number for the port, and the adapter's.
    pub port: (PortId, u8),
    pub gid: Gid,
    pub pkey: Pkey,
    pub pkey_index: u16,
}

enum Means {
    /// An address handle, a QP number, and the group if it is one.
    Datagrams(AhHandle, Qpn, Option<Group>),
    Connection(Qp),
}

/// An interface's QPs and ways, for as long as its port stays Active.
pub struct Session<'a> {
    daemon: &'a Daemon,
    /// The upper half of the tags of this session's jobs. The lower half is the way's number.
    serial: u32,
    pub place: Place,
    pub qp: Qp,
    qkey: u32,
    /// The private data of this session's REQs and REPs.
    private: Vec<u8>,
    pub ways: Ways,
    means: HashMap<WayId, Means>,
    /// The LID that each neighbour last resolved an address from, or that a path to it was given.
    lids: HashMap<Gid, Lid>,
    /// The connections that neighbours have made, by their jobs' tags. As in Linux, they only receive.
    accepted: HashMap<u64, Qp>,
}

impl<'a> Session<'a> {
    pub fn begin(
        daemon: &'a Daemon,
        adapter: &Adapter,
        serial: u32,
        place: Place,
    ) -> Result<Self, VerbError> {
        let qp = adapter.create_qp(Transport::Datagram, place.port.1, place.pkey_index)?;
        let (private, ways, means, lids, accepted) = Default::default();
        Ok(Self { daemon, serial, place, qp, qkey: 0, private, ways, means, lids, accepted })
    }

    pub fn listen(&mut self, service_id: u64, private: Vec<u8>) {
        self.private = private;
        self.order(LISTENER, Job::Listen { service_id });
    }

    pub fn end(mut self, adapter: &mut Adapter) {
        self.ways.receive_from(Default::default(), Instant::now());
        self.ways.forget(|_| true);
        self.flush(adapter, Instant::now());
        for tag in self.accepted.keys().copied().chain([self.tag(LISTENER)]) {
            self.daemon.order(Order::Release { tag });
        }
        self.accepted.values().chain([&self.qp]).for_each(|qp| adapter.retire(*qp));
    }

    fn tag(&self, way: WayId) -> u64 {
        u64::from(self.serial) << 32 | u64::from(way.0)
    }

    pub fn has_job(&self, tag: u64) -> bool {
        tag >> 32 == self.serial.into() || self.accepted.contains_key(&tag)
    }

    pub fn receives_on(&self, qpn: Qpn) -> bool {
        self.qp.number == qpn || self.accepted.values().any(|qp| qp.number == qpn)
    }

    fn order(&self, way: WayId, job: Job) {
        let Place { port: (port, _), pkey, .. } = self.place;
        self.daemon.order(Order::Begin { tag: self.tag(way), port, pkey, job });
    }

    pub fn target(&self, way: WayId) -> Option<Target> {
        Some(match *self.means.get(&way)? {
            Means::Datagrams(handle, qpn, _) => Target(self.qp, Some((handle, qpn, self.qkey))),
            Means::Connection(qp) => Target(qp, None),
        })
    }

    pub fn send(&mut self, adapter: &mut Adapter, to: Destination, packet: &[u8], now: Instant) {
        if let Some(target) = self.ways.route(to, packet, now).and_then(|way| self.target(way)) {
            adapter.send(target, packet);
        }
    }

    /// Carries out what the ways need.
    pub fn flush(&mut self, adapter: &mut Adapter, now: Instant) {
        while let Some(output) = self.ways.poll_output() {
            match output {
                Output::Open { way, to, receives } => {
                    if self.open(adapter, way, to, receives).is_err() {
                        self.ways.handle_failure(way, now);
                    }
                }
                Output::Close(way) => self.close(adapter, way),
                Output::Send(way, packet) => {
                    self.target(way).into_iter().for_each(|to| adapter.send(to, &packet))
                }
            }
        }
    }

    fn open(
        &mut self,
        adapter: &Adapter,
        way: WayId,
        to: Destination,
        receives: bool,
    ) -> Result<(), VerbError> {
        match to {
            Destination::Group(mgid) => self.order(way, Job::Join { mgid, receives }),
            Destination::Datagrams(gid, _) => self.order(way, Job::FindPath(gid)),
            Destination::Connection(gid, qpn) => {
                let (qp, ours) = self.offer(adapter)?;
                self.means.insert(way, Means::Connection(qp));
                self.order(way, Job::Connect { gid, service_id: softib_ipoib::Ipoib::service_id(qpn), ours });
            }
            Destination::Sender(Sender { lid: dlid, sl, gid, qpn }) => {
                let global =
                    gid.map(|dgid| GlobalRoute { dgid, hop_limit: HOP_LIMIT, ..GlobalRoute::default() });
                let address = Address { port: self.place.port.1, dlid, sl, global, ..Address::default() };
                self.means.insert(way, Means::Datagrams(adapter.create_address(address)?, qpn, None));
                self.ways.handle_open(way);
            }
        }
        Ok(())
    }

    fn offer(&self, adapter: &Adapter) -> Result<(Qp, Offer), VerbError> {
        let qp = adapter.create_qp(Transport::Connected, self.place.port.1, self.place.pkey_index)?;
        Ok((qp, Offer { qpn: qp.number, private: self.private.clone() }))
    }

    fn close(&mut self, adapter: &mut Adapter, way: WayId) {
        match self.means.remove(&way) {
            Some(Means::Connection(qp)) => adapter.retire(qp),
            // Neither call can fail for a handle and a group that we made.
            Some(Means::Datagrams(handle, _, group)) => {
                let context = adapter.context();
                let _ = (
                    context.addresses.destroy(handle),
                    group.map(|group| context.qps.detach(self.qp.handle, group)),
                );
            }
            None => {}
        }
        self.daemon.order(Order::Release { tag: self.tag(way) });
    }

    /// The destination that a job is for, unless it is a neighbour's connection or has been given up.
    pub fn destination(&self, tag: u64) -> Option<Destination> {
        self.ways.destination(WayId(tag as u32)).filter(|_| !self.accepted.contains_key(&tag))
    }

    pub fn handle_progress(&mut self, adapter: &mut Adapter, tag: u64, progress: &Progress, now: Instant) {
        if let Progress::Requested { tag, wiring } = progress {
            return self.accept(adapter, *tag, wiring);
        }
        if let Some(qp) = self.accepted.remove(&tag) {
            adapter.retire(qp);
            return self.daemon.order(Order::Release { tag });
        }
        let way = WayId(tag as u32);
        match self.ways.destination(way).map(|to| self.complete(adapter, way, to, progress)) {
            Some(Ok(true)) => self.ways.handle_open(way),
            _ => self.ways.handle_failure(way, now),
        }
    }

    /// Acts on a job's result. Returns whether the way is now open.
    fn complete(
        &mut self,
        adapter: &Adapter,
        way: WayId,
        to: Destination,
        news: &Progress,
    ) -> Result<bool, VerbError> {
        let means = match (to, news, self.means.get(&way)) {
            (Destination::Group(mgid), &Progress::Joined { address, qkey, .. }, None) => {
                // Every group of a link has the Q_Key of its broadcast group (RFC 4391, section 5).
                if std::mem::replace(&mut self.qkey, qkey) != qkey {
                    adapter.set_qkey(self.qp, qkey)?;
                }
                // A send-only member attaches too, or the log would report as a fault that no QP listens to the group.
                let group = Group { mlid: address.dlid, mgid };
                let (context, handle) = (adapter.context(), adapter.create_address(address)?);
                context
                    .qps
                    .attach(self.qp.handle, group)
                    .inspect_err(|_| _ = context.addresses.destroy(handle))?;
                Means::Datagrams(handle, Qpn::MULTICAST, Some(group))
            }
            (Destination::Datagrams(gid, qpn), &Progress::Path(address), None) => {
                self.lids.extend(address.global.map(|_| (gid, address.dlid)));
                Means::Datagrams(adapter.create_address(address)?, qpn, None)
            }
            (_, Progress::Connected(wiring), Some(Means::Connection(qp))) => {
                return adapter.connect(*qp, wiring).map(|()| true);
            }
            _ => return Ok(false),
        };
        self.means.insert(way, means);
        Ok(true)
    }

    fn accept(&mut self, adapter: &mut Adapter, tag: u64, wiring: &Wiring) {
        let offer = self.offer(adapter).and_then(|(qp, ours)| {
            adapter.connect(qp, wiring).inspect_err(|_| adapter.retire(qp))?;
            self.accepted.insert(tag, qp);
            Ok(ours)
        });
        self.daemon.order(offer.map_or(Order::Release { tag }, |ours| Order::Accept { tag, ours }));
    }

    /// Gives up the paths to a neighbour that now has another LID. In another subnet, that is the LID of a router. The
    /// old router may still work, so a connection is left to fail by itself.
    pub fn check_path(&mut self, gid: Gid, from: Sender) {
        if self.lids.insert(gid, from.lid).is_some_and(|before| before != from.lid) {
            let is_local = gid.prefix == self.place.gid.prefix;
            self.ways.forget(|to| match *to {
                Destination::Datagrams(own, _) => own == gid,
                Destination::Connection(own, _) => own == gid && is_local,
                _ => false,
            });
        }
    }

    /// Handles a failed send on a QP, which may be another interface's.
    pub fn handle_failed_send(&mut self, adapter: &Adapter, qpn: Qpn, now: Instant) {
        // A UD QP flushes every later send until it is moved to RTS again.
        if qpn == self.qp.number {
            let _ = adapter.set_qkey(self.qp, self.qkey);
        }
        let is_it = |means: &Means| matches!(means, Means::Connection(qp) if qp.number == qpn);
        if let Some((way, _)) = self.means.iter().find(|(_, means)| is_it(means)) {
            self.ways.handle_failure(*way, now);
        }
    }
}
