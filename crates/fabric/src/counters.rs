//! Port counters. They are in the daemon's private memory, so that senders share no cache line to count.
//!
//! Every port has an entry for its volume of traffic. Each other counter gets an entry once it is not 0.
//! Resetting or setting a counter only notes its distance from the total, so that the totals survive it.

use std::collections::HashMap;

use softib_wire::{Lid, PortCounter, Sl, Vl};

use crate::forward::{Cause, Dropped, Hop, Lane};
use crate::multicast::Step;
use crate::{Fabric, FabricView, Flow, PortId};

/// Packets that all took one route. A word is four bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: u64,
    pub words: u64,
}

impl Traffic {
    /// One MAD with no GRH, from its LRH to its invariant CRC.
    pub(crate) const MAD: Traffic = Traffic { packets: 1, words: 72 };

    fn add(&mut self, other: Traffic) {
        self.packets = self.packets.saturating_add(other.packets);
        self.words = self.words.saturating_add(other.words);
    }
}

/// A port's counters, which stop at their maximum (IBA 16.1.3.5). MADs count like other packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    pub xmit_words: u64,
    pub rcv_words: u64,
    /// Unicast and multicast.
    pub xmit_packets: u64,
    pub rcv_packets: u64,
    pub multicast_xmit_packets: u64,
    pub multicast_rcv_packets: u64,
    /// Packets that could not leave by this port.
    pub xmit_discards: u64,
    /// Packets that came in by this port, and for which the switch had no way on.
    pub rcv_switch_relay_errors: u64,
    /// Packets that were corrupted, were for another address, or came in a state or on a VL that the port refuses.
    pub rcv_errors: u64,
    /// One for each packet that was corrupted.
    pub symbol_errors: u64,
    pub link_downed: u64,
    /// Packets that a switch's partition enforcement kept from leaving.
    pub xmit_constraint_errors: u64,
    /// Packets that a switch's partition enforcement kept from entering.
    pub rcv_constraint_errors: u64,
    /// SMPs whose directed route made no sense at this port.
    pub vl15_dropped: u64,
    /// This and those below are 0 unless they have been set.
    pub link_error_recoveries: u64,
    pub rcv_remote_physical_errors: u64,
    pub local_link_integrity_errors: u64,
    pub excessive_buffer_overruns: u64,
    pub xmit_wait: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    XmitWords,
    RcvWords,
    XmitPackets,
    RcvPackets,
    UnicastXmitPackets,
    UnicastRcvPackets,
    MulticastXmitPackets,
    MulticastRcvPackets,
    XmitDiscards,
    InactiveDiscards,
    HeadOfQueueDiscards,
    RcvErrors,
    MalformedPackets,
    SymbolErrors,
    PhysicalErrors,
    RelayErrors,
    DlidMappingErrors,
    VlMappingErrors,
    LoopingErrors,
    LinkDowned,
    XmitConstraintErrors,
    RcvConstraintErrors,
    Vl15Dropped,
    LinkErrorRecoveries,
    RemotePhysicalErrors,
    LinkIntegrityErrors,
    BufferOverruns,
    XmitWait,
    /// This and the next equal `RcvPackets` and `RcvWords`, but are reset separately.
    OpRcvPackets,
    OpRcvWords,
    XmitWordsOnSl(Sl),
    RcvWordsOnSl(Sl),
    RcvPacketsOnVl(Vl),
    RcvWordsOnVl(Vl),
}

const CORRUPTION: &[Counter] = &[Counter::RcvErrors, Counter::PhysicalErrors, Counter::SymbolErrors];

impl From<PortCounter> for Counter {
    fn from(counter: PortCounter) -> Self {
        match counter {
            PortCounter::SymbolErrors => Self::SymbolErrors,
            PortCounter::LinkErrorRecoveries => Self::LinkErrorRecoveries,
            PortCounter::LinkDowned => Self::LinkDowned,
            PortCounter::RcvErrors => Self::RcvErrors,
            PortCounter::RcvRemotePhysicalErrors => Self::RemotePhysicalErrors,
            PortCounter::RcvSwitchRelayErrors => Self::RelayErrors,
            PortCounter::XmitDiscards => Self::XmitDiscards,
            PortCounter::XmitConstraintErrors => Self::XmitConstraintErrors,
            PortCounter::RcvConstraintErrors => Self::RcvConstraintErrors,
            PortCounter::LocalLinkIntegrityErrors => Self::LinkIntegrityErrors,
            PortCounter::ExcessiveBufferOverruns => Self::BufferOverruns,
            PortCounter::Vl15Dropped => Self::Vl15Dropped,
            PortCounter::XmitData => Self::XmitWords,
            PortCounter::RcvData => Self::RcvWords,
            PortCounter::XmitPackets => Self::XmitPackets,
            PortCounter::RcvPackets => Self::RcvPackets,
            PortCounter::XmitWait => Self::XmitWait,
        }
    }
}

impl Counter {
    /// The counters that are worked out from a port's volume.
    fn derived() -> impl Iterator<Item = Counter> {
        use Counter::*;
        let plain = [XmitWords, RcvWords, XmitPackets, RcvPackets, UnicastXmitPackets, UnicastRcvPackets];
        let of_vl = |vl| [RcvPacketsOnVl(vl), RcvWordsOnVl(vl)];
        plain
            .into_iter()
            .chain([OpRcvPackets, OpRcvWords, XmitWordsOnSl(Sl::ZERO), RcvWordsOnSl(Sl::ZERO)])
            .chain([Vl::ZERO, Vl::MANAGEMENT].into_iter().flat_map(of_vl))
    }
}

#[derive(Clone, Copy, Default)]
struct Volume {
    sent: Traffic,
    received: Traffic,
    smps_received: u64,
}

pub(crate) struct Counters {
    volumes: Vec<Volume>,
    others: HashMap<(PortId, Counter), u64>,
    /// What a counter shows, less its total.
    offsets: HashMap<(PortId, Counter), i128>,
    /// The links of the route that is being counted. The vector is reused, to spare an allocation.
    hops: Vec<Hop>,
}

/// What a port needs to know of packets to count them.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    traffic: Traffic,
    sl: Sl,
    is_multicast: bool,
}

impl Load {
    pub const SMP: Load = Load { traffic: Traffic::MAD, sl: Sl::ZERO, is_multicast: false };

    pub fn of(flow: Flow, traffic: Traffic) -> Self {
        Self { traffic, sl: flow.sl, is_multicast: flow.dlid.is_multicast() }
    }
}

impl Fabric {
    /// A port's counters since performance management last reset each, as sysfs shows them.
    pub fn counters(&self, port: PortId) -> PortCounters {
        PortCounters::read(|counter| self.counters.since_reset(port, counter))
    }

    /// A port's counters since the fabric started.
    pub fn totals(&self, port: PortId) -> PortCounters {
        PortCounters::read(|counter| self.counters.total(port, counter))
    }

    /// Has a counter show `value`, and count on from there. The [totals](Self::totals) stay as they are.
    pub fn set_counter(&mut self, port: PortId, counter: PortCounter, value: u64) {
        self.counters.set(port, counter.into(), value);
        let (unicast, multicast) = match counter {
            PortCounter::XmitPackets => (Counter::UnicastXmitPackets, Counter::MulticastXmitPackets),
            PortCounter::RcvPackets => (Counter::UnicastRcvPackets, Counter::MulticastRcvPackets),
            _ => return,
        };
        self.counters.set(port, unicast, value.saturating_sub(self.counters.since_reset(port, multicast)));
    }

    /// Sets every counter to 0, as at power-on.
    pub fn clear_counters(&mut self) {
        self.counters = Counters::new(self.view.port_count());
    }

    /// Counts traffic on each link that it crosses by the present tables, and where it is dropped.
    pub fn count_flow(&mut self, from: PortId, flow: Flow, traffic: Traffic) {
        let (view, counters, load) = (&self.view, &mut self.counters, Load::of(flow, traffic));
        if !flow.dlid.is_multicast() {
            counters.carry(view, from, flow.dlid, flow.lane(), load, |_| false);
            return;
        }
        view.flood(
            from,
            flow,
            |_| false,
            |step| match step {
                Step::Crossed(hop) => counters.cross(hop, load),
                Step::Dropped(dropped) => counters.drop_at(view, dropped, load),
                Step::Arrived(_) => {}
            },
        );
    }

    /// Counts packets that have reached `to`. A sender counts a message once it has copied it, and by then its
    /// route may have broken.
    pub fn count_arrived(&mut self, from: PortId, to: PortId, flow: Flow, traffic: Traffic) {
        let (view, counters) = (&self.view, &mut self.counters);
        if from == to {
            return self.count_flow(from, flow, traffic);
        }
        let mut hops = std::mem::take(&mut counters.hops);
        if view.list_hops(from, flow.dlid, flow.lane(), &mut hops).is_err() {
            hops.clear();
            hops.extend(view.former_hops(from, to, flow));
        }
        hops.drain(..).for_each(|hop| counters.cross(hop, Load::of(flow, traffic)));
        counters.hops = hops;
    }

    /// Counts packets that were corrupted on their way into `at`. Of a multicast packet only that loss is
    /// counted here, since its other copies went on.
    pub fn count_lost(&mut self, from: PortId, flow: Flow, at: PortId, traffic: Traffic) {
        let (view, counters, load) = (&self.view, &mut self.counters, Load::of(flow, traffic));
        let mut is_on_route = false;
        let _ = view.walk(from, flow.dlid, flow.lane(), |hop| is_on_route |= hop.receiver == at);
        match is_on_route {
            true => _ = counters.carry(view, from, flow.dlid, flow.lane(), load, |port| port == at),
            false => CORRUPTION.iter().for_each(|&counter| counters.add(at, counter, traffic.packets)),
        }
    }
}

impl PortCounters {
    fn read(value: impl Fn(Counter) -> u64) -> Self {
        Self {
            xmit_words: value(Counter::XmitWords),
            rcv_words: value(Counter::RcvWords),
            xmit_packets: value(Counter::XmitPackets),
            rcv_packets: value(Counter::RcvPackets),
            multicast_xmit_packets: value(Counter::MulticastXmitPackets),
            multicast_rcv_packets: value(Counter::MulticastRcvPackets),
            xmit_discards: value(Counter::XmitDiscards),
            rcv_switch_relay_errors: value(Counter::RelayErrors),
            rcv_errors: value(Counter::RcvErrors),
            symbol_errors: value(Counter::SymbolErrors),
            link_downed: value(Counter::LinkDowned),
            xmit_constraint_errors: value(Counter::XmitConstraintErrors),
            rcv_constraint_errors: value(Counter::RcvConstraintErrors),
            vl15_dropped: value(Counter::Vl15Dropped),
            link_error_recoveries: value(Counter::LinkErrorRecoveries),
            rcv_remote_physical_errors: value(Counter::RemotePhysicalErrors),
            local_link_integrity_errors: value(Counter::LinkIntegrityErrors),
            excessive_buffer_overruns: value(Counter::BufferOverruns),
            xmit_wait: value(Counter::XmitWait),
        }
    }
}

impl Counters {
    pub fn new(ports: usize) -> Self {
        let volumes = vec![Volume::default(); ports];
        Self { volumes, others: HashMap::new(), offsets: HashMap::new(), hops: Vec::new() }
    }

    pub fn total(&self, port: PortId, counter: Counter) -> u64 {
        use Counter::*;
        let Volume { sent, received, smps_received } = self.volumes[port.index()];
        let less = |all: u64, part| all.saturating_sub(self.total(port, part));
        // SL 0 and VL 0 are counted as the total less the others, which spares most packets a look-up.
        let rest = |all: u64, lanes: [Counter; 16]| lanes.into_iter().skip(1).fold(all, less);
        match counter {
            XmitWords => sent.words,
            XmitPackets => sent.packets,
            RcvWords | OpRcvWords => received.words,
            RcvPackets | OpRcvPackets => received.packets,
            UnicastXmitPackets => less(sent.packets, MulticastXmitPackets),
            UnicastRcvPackets => less(received.packets, MulticastRcvPackets),
            XmitWordsOnSl(Sl::ZERO) => rest(sent.words, Sl::all().map(XmitWordsOnSl)),
            RcvWordsOnSl(Sl::ZERO) => rest(received.words, Sl::all().map(RcvWordsOnSl)),
            RcvPacketsOnVl(Vl::ZERO) => rest(received.packets, Vl::all().map(RcvPacketsOnVl)),
            RcvWordsOnVl(Vl::ZERO) => rest(received.words, Vl::all().map(RcvWordsOnVl)),
            RcvPacketsOnVl(Vl::MANAGEMENT) => smps_received,
            RcvWordsOnVl(Vl::MANAGEMENT) => smps_received * Traffic::MAD.words,
            _ => self.others.get(&(port, counter)).copied().unwrap_or(0),
        }
    }

    pub fn since_reset(&self, port: PortId, counter: Counter) -> u64 {
        let offset = self.offsets.get(&(port, counter)).copied().unwrap_or(0);
        (i128::from(self.total(port, counter)) + offset).clamp(0, u64::MAX.into()) as u64
    }

    fn set(&mut self, port: PortId, counter: Counter, value: u64) {
        match i128::from(value) - i128::from(self.total(port, counter)) {
            0 => self.offsets.remove(&(port, counter)),
            offset => self.offsets.insert((port, counter), offset),
        };
    }

    pub fn reset(&mut self, port: PortId, counter: Counter) {
        self.set(port, counter, 0);
    }

    pub fn reset_all(&mut self, port: PortId) {
        let others: Vec<_> = self.others.keys().filter(|key| key.0 == port).map(|key| key.1).collect();
        let settable = PortCounter::all().map(Counter::from);
        Counter::derived().chain(settable).chain(others).for_each(|counter| self.reset(port, counter));
    }

    /// Adds to a counter that is not derived from a port's volume.
    pub fn add(&mut self, port: PortId, counter: Counter, amount: u64) {
        if amount != 0 {
            let count = self.others.entry((port, counter)).or_default();
            *count = count.saturating_add(amount);
        }
    }

    /// Counts unicast packets all along their route, and returns the port by which they enter their
    /// destination's node, if they get there. `loses` says whether a port finds them corrupted.
    pub fn carry(
        &mut self,
        view: &FabricView,
        from: PortId,
        dlid: Lid,
        lane: Lane,
        load: Load,
        loses: impl Fn(PortId) -> bool,
    ) -> Option<PortId> {
        let mut hops = std::mem::take(&mut self.hops);
        let mut end = view.list_hops(from, dlid, lane, &mut hops);
        if let Some(lost) = hops.iter().position(|hop| hop.sender != hop.receiver && loses(hop.receiver)) {
            end = Err(Dropped { at: hops[lost].receiver, cause: Cause::Corrupted });
            hops.truncate(lost);
        }
        if let Err(dropped) = end {
            self.drop_at(view, dropped, load);
        }
        hops.drain(..).for_each(|hop| self.cross(hop, load));
        self.hops = hops;
        end.ok()
    }

    #[inline]
    pub fn cross(&mut self, hop: Hop, load: Load) {
        self.transmit(hop.sender, load);
        let (port, traffic) = (hop.receiver, load.traffic);
        self.volumes[port.index()].received.add(traffic);
        match hop.vl {
            Vl::ZERO => {}
            Vl::MANAGEMENT => self.volumes[port.index()].smps_received += 1,
            vl => {
                self.add(port, Counter::RcvPacketsOnVl(vl), traffic.packets);
                self.add(port, Counter::RcvWordsOnVl(vl), traffic.words);
            }
        }
        if load.sl != Sl::ZERO {
            self.add(port, Counter::RcvWordsOnSl(load.sl), traffic.words);
        }
        if load.is_multicast {
            self.add(port, Counter::MulticastRcvPackets, traffic.packets);
        }
    }

    #[inline]
    fn transmit(&mut self, port: PortId, load: Load) {
        self.volumes[port.index()].sent.add(load.traffic);
        if load.sl != Sl::ZERO {
            self.add(port, Counter::XmitWordsOnSl(load.sl), load.traffic.words);
        }
        if load.is_multicast {
            self.add(port, Counter::MulticastXmitPackets, load.traffic.packets);
        }
    }

    pub fn drop_at(&mut self, view: &FabricView, Dropped { at, cause }: Dropped, load: Load) {
        use Counter::*;
        let counters: &[Counter] = match cause {
            Cause::NotUnicast | Cause::HopLimit | Cause::UnknownGid | Cause::NoRouteToSubnet => {
                &[XmitDiscards]
            }
            Cause::CannotSend(_) => &[XmitDiscards, InactiveDiscards],
            Cause::Loop => &[XmitDiscards, HeadOfQueueDiscards],
            Cause::NoLane { output, .. } if output == at => &[XmitDiscards],
            Cause::NoLane { .. } => &[RelayErrors, VlMappingErrors],
            Cause::NoEntry | Cause::NoSuchPort(_) => &[RelayErrors, DlidMappingErrors],
            Cause::TurnsBack => &[RelayErrors, LoopingErrors],
            Cause::WrongLid | Cause::UnknownLane(_) => &[RcvErrors, MalformedPackets],
            Cause::CannotReceive(_) => &[RcvErrors],
            Cause::Corrupted => CORRUPTION,
            Cause::FilteredInbound => &[RcvConstraintErrors],
            Cause::FilteredOutbound => &[XmitConstraintErrors],
        };
        counters.iter().for_each(|&counter| self.add(at, counter, load.traffic.packets));
        // These packets did leave the other end of the cable.
        if let Cause::CannotReceive(_) | Cause::UnknownLane(_) | Cause::FilteredInbound | Cause::Corrupted =
            cause
            && let Some(sender) = view.peer(at)
        {
            self.transmit(sender, load);
        }
    }
}
