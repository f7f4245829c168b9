//! Traps, which an end port repeats until its subnet manager sends a TrapRepress (IBA 13.4.9, 14.3).

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use softib_wire::Lid;
use softib_wire::mad::Method;
use softib_wire::smp::notice::{Details, LinkStateChange, LocalChange, trap};
use softib_wire::smp::{Notice, Smp, attribute, capability};
use softib_wire::transport::time_of;

use crate::forward::Lane;
use crate::timers::Timer;
use crate::{Fabric, Packet, PortId};

/// The wait before a trap is sent again is the port's subnet timeout, within these bounds.
const WAITS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Trap {
    LinkStateChange,
    LocalChange,
    BadMKey,
}

impl Trap {
    pub const ALL: [Trap; 3] = [Trap::LinkStateChange, Trap::LocalChange, Trap::BadMKey];
}

#[derive(Default)]
pub(crate) struct Traps {
    unrepressed: HashMap<(PortId, Trap), Unrepressed>,
    /// Traps that are not sent yet, so that the response to the SMP that caused them goes first.
    raised: Vec<(PortId, Trap)>,
    last_transaction: u32,
}

impl Traps {
    pub fn forget(&mut self, port: PortId) {
        Trap::ALL.into_iter().for_each(|trap| _ = self.unrepressed.remove(&(port, trap)));
    }
}

struct Unrepressed {
    transaction: u64,
    details: Details,
    times_sent: u32,
}

impl Fabric {
    /// Shows whether a subnet manager runs on an end port, and tells the master of a change.
    pub fn set_is_sm(&mut self, port: PortId, is_sm: bool, now: Instant) {
        let mask = if is_sm { capability::IS_SM } else { 0 };
        self.set_capabilities(self.view.end_port(port), capability::IS_SM, mask, now);
    }

    /// Gives the `chosen` bits of an end port's capability mask the values that they have in `mask`.
    pub(crate) fn set_capabilities(&mut self, id: PortId, chosen: u32, mask: u32, now: Instant) {
        let info = &mut self.ports[id.index()].info;
        let changed = (info.capability_mask ^ mask) & chosen;
        if changed != 0 {
            info.capability_mask ^= changed;
            self.publish(id);
            self.report_local_change(id, 0, now);
        }
    }

    /// Sends trap 144. `change_flags` say what has changed, if not the capabilities.
    pub(crate) fn report_local_change(&mut self, id: PortId, change_flags: u16, now: Instant) {
        let info = &self.ports[id.index()].info;
        let change = LocalChange {
            lid: info.lid,
            other_local_changes: change_flags != 0,
            capability_mask: info.capability_mask,
            change_flags,
            capability_mask2: info.capability_mask2,
        };
        self.raise(id, Trap::LocalChange, change.emit());
        self.send_raised_traps(now);
    }

    /// Notes in a switch that the link of one of its ports went up or down.
    pub(crate) fn report_link_change(&mut self, port: PortId) {
        if let Some(switch) = self.switch_mut(self.view.node_of(port)) {
            switch.port_state_change = true;
            let id = self.view.end_port(port);
            self.raise(id, Trap::LinkStateChange, LinkStateChange { switch_lid: self.view.lid(id) }.emit());
        }
    }

    /// A port that knows no manager sends no trap. A new trap replaces an older one of its kind, so that a late repress
    /// of the old cannot silence the new. M_Key traps are not replaced, so wrong keys cause no flood.
    pub(crate) fn raise(&mut self, port: PortId, trap: Trap, details: Details) {
        let (info, traps, key) = (&self.ports[port.index()].info, &mut self.traps, (port, trap));
        let is_repeat = trap == Trap::BadMKey && traps.unrepressed.contains_key(&key);
        if !info.sm_lid.is_unicast() || !info.lid.is_unicast() || is_repeat {
            return;
        }
        traps.last_transaction = traps.last_transaction.wrapping_add(1);
        let transaction = traps.last_transaction.into();
        traps.unrepressed.insert(key, Unrepressed { transaction, details, times_sent: 0 });
        if !traps.raised.contains(&key) {
            traps.raised.push(key);
        }
    }

    #[inline]
    pub(crate) fn send_raised_traps(&mut self, now: Instant) {
        while let Some((port, trap)) = self.traps.raised.pop() {
            self.send_trap(port, trap, now);
        }
    }

    pub(crate) fn send_trap(&mut self, port: PortId, trap: Trap, now: Instant) {
        let Some(pending) = self.traps.unrepressed.get_mut(&(port, trap)) else { return };
        let info = &self.ports[port.index()].info;
        // The wait doubles each time, so that a fabric whose manager is gone comes to rest.
        let exponent = (u32::from(info.subnet_timeout) + pending.times_sent).min(31);
        let wait = time_of(exponent as u8).clamp(*WAITS.start(), *WAITS.end());
        pending.times_sent = (pending.times_sent + 1).min(32);
        self.timers.start(port, Timer::Trap(trap), now + wait);

        let (kind, number) = match trap {
            Trap::LinkStateChange => (Notice::URGENT, trap::LINK_STATE_CHANGE),
            Trap::LocalChange => (Notice::INFORMATIONAL, trap::LOCAL_CHANGE),
            Trap::BadMKey => (Notice::SECURITY, trap::BAD_M_KEY),
        };
        let producer = self.view.node_record(self.view.node_of(port)).node_type.load(Relaxed);
        let smp = Smp {
            transaction: pending.transaction,
            data: Notice::generic(kind, producer.into(), number, info.lid, pending.details).emit(),
            ..Smp::request(Method::TRAP, attribute::NOTICE, 0)
        };
        let packet = Packet { sl: info.sm_sl, ..Packet::smp(info.lid, info.sm_lid, smp.emit()) };
        // A port with no link keeps its trap for later, and counts no error.
        if self.view.may_send(port, Lane::Management).is_ok() {
            self.send_smp(port, packet, now);
        }
    }

    /// Returns whether the TrapRepress is for a trap of the port's own agent, and not of its software.
    pub(crate) fn repress(&mut self, entry: PortId, slid: Lid, smp: &Smp, now: Instant) -> bool {
        let port = self.view.end_port(entry);
        let is_answered = |&trap: &Trap| {
            self.traps.unrepressed.get(&(port, trap)).is_some_and(|sent| sent.transaction == smp.transaction)
        };
        let Some(trap) = Trap::ALL.into_iter().find(is_answered) else {
            return false;
        };
        if self.check_m_key(port, slid, smp, now).is_some() {
            self.traps.unrepressed.remove(&(port, trap));
            self.timers.stop(port, Timer::Trap(trap));
        }
        true
    }
}
