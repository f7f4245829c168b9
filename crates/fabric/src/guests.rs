//! Adapters that a virtual machine holds. The guest's kernel is their software, and the fabric their firmware.
//!
//! As on a ConnectX-3, a port has no link until the driver opens it. The built-in agents go on answering whatever
//! only reads, so a guest that is slow or stopped holds up no sweep. A Set of subnet management goes up to the guest:
//! its driver learns of new LIDs and P_Keys by watching those, and hands each back to [`Fabric::process_mad`].

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use softib_topo::NodeId;
use softib_wire::mad::{Class, Header, Mad, Method, Status};
use softib_wire::smp::notice::LocalChange;
use softib_wire::smp::{Data, MAX_HOPS, Smp, capability};
use softib_wire::{Guid, Lid};

use crate::agent::Access;
use crate::{Fabric, FabricView, PortId, Violation};

/// The capabilities that say which software runs on a port. The others are the adapter's own.
const SOFTWARE_CAPABILITIES: u32 = capability::IS_SM
    | capability::SM_DISABLED
    | capability::COMMUNICATION_MANAGEMENT
    | capability::SNMP_TUNNELING
    | capability::DEVICE_MANAGEMENT
    | capability::VENDOR_CLASS
    | capability::BOOT_MANAGEMENT;

#[derive(Default)]
pub(crate) struct Guest {
    /// Takes the place of the topology's description in NodeDescription.
    pub description: Option<Data>,
}

impl FabricView {
    /// The client that has all of an adapter's QPs, if the adapter is a guest's. A guest chooses its own QP numbers.
    #[inline]
    pub fn guest(&self, node: NodeId) -> Option<u32> {
        self.node_record(node).guest.load(Relaxed).checked_sub(1)
    }
}

impl Fabric {
    pub fn has_guest(&self, node: NodeId) -> bool {
        self.guests.contains_key(&node)
    }

    pub fn is_guests_port(&self, port: PortId) -> bool {
        self.has_guest(self.view.node_of(port))
    }

    /// Gives an adapter to a guest, with its ports closed.
    pub fn admit_guest(&mut self, node: NodeId, now: Instant) {
        self.guests.insert(node, Guest::default());
        self.view.port_range(node).for_each(|port| self.set_port_open(PortId(port), false, now));
    }

    /// Takes an adapter back. Its links go down, so that the manager forgets what the guest had registered, and stay
    /// down until [`Self::set_port_open`].
    pub fn dismiss_guest(&mut self, node: NodeId, now: Instant) {
        self.guests.remove(&node);
        self.set_guest_client(node, None);
        self.view.port_range(node).for_each(|port| self.set_port_open(PortId(port), false, now));
    }

    pub fn set_guest_client(&mut self, node: NodeId, client: Option<u32>) {
        self.view.node_record(node).guest.store(client.map_or(0, |client| client + 1), Relaxed);
        self.advance_epoch();
    }

    /// A closed port's link does not train.
    pub fn set_port_open(&mut self, port: PortId, is_open: bool, now: Instant) {
        if std::mem::replace(&mut self.ports[port.index()].is_closed, !is_open) == is_open {
            self.retrain(port);
            let status = self.view.port(port);
            self.closures.extend((!is_open).then_some((status.guid, (port, status.link_downs))));
            self.send_raised_traps(now);
        }
    }

    /// Whether a port's link last went down because the port was closed, which is no fault.
    pub fn was_closed(&self, guid: Guid) -> bool {
        self.closures
            .get(&guid)
            .is_some_and(|&(port, link_downs)| self.view.port(port).link_downs == link_downs)
    }

    /// Takes from `mask` the bits that software may set, and tells the master of a change.
    pub fn set_software_capabilities(&mut self, port: PortId, mask: u32, now: Instant) {
        self.set_capabilities(port, SOFTWARE_CAPABILITIES, mask, now);
    }

    pub fn clear_qkey_violations(&mut self, port: PortId) {
        self.view.memory.tallies.ports[port.index()].violations[Violation::Qkey as usize].store(0, Relaxed);
    }

    /// Sets the NodeDescription of a guest's adapter, and tells the master.
    pub fn set_guest_description(&mut self, node: NodeId, description: Data, now: Instant) {
        let Some(guest) = self.guests.get_mut(&node) else { return };
        if guest.description.replace(description) != Some(description) {
            for port in self.view.port_range(node).map(PortId) {
                self.report_local_change(port, LocalChange::NODE_DESCRIPTION, now);
            }
        }
    }

    /// Has a port's own agents answer a MAD that its driver hands them. `slid` is the sender's, and `None` skips the
    /// check of the M_Key. The route of a directed SMP is left for the driver to turn round. There is no response to
    /// a wrong key, nor to a method that has none.
    pub fn process_mad(
        &mut self,
        port: PortId,
        slid: Option<Lid>,
        mut mad: Mad,
        now: Instant,
    ) -> Option<Mad> {
        let header = Header::parse(&mad);
        let method = header.method.response()?;
        let is_answered = match header.class {
            class if class.is_subnet_management() => self.process_smp(port, slid, &mut mad, now),
            Class::PERFORMANCE => {
                self.answer_performance(port, &mut mad);
                true
            }
            Class::CONGESTION_CONTROL => self.answer_congestion(port, &mut mad, now),
            _ => {
                Header { status: Status::UNSUPPORTED_ATTRIBUTE, ..header }.write(&mut mad);
                true
            }
        };
        self.send_raised_traps(now);
        Header { method, ..Header::parse(&mad) }.write(&mut mad);
        is_answered.then_some(mad)
    }

    fn process_smp(&mut self, port: PortId, slid: Option<Lid>, mad: &mut Mad, now: Instant) -> bool {
        let mut smp = Smp::parse(mad);
        if smp.class == Class::SUBNET_DIRECTED && usize::from(smp.hop_count) > MAX_HOPS {
            return false;
        }
        match slid {
            Some(slid) if !self.answer_smp(port, slid, &mut smp, now) => return false,
            Some(_) => {}
            None => self.answer_checked_smp(port, &mut smp, Access::Granted),
        }
        smp.write(mad);
        true
    }

    /// Whether an SMP goes up to a guest's driver, and not to the agent. A driver cannot send a response to its own
    /// port by a directed route, so a built-in manager that shares the port is answered by the agent.
    pub(crate) fn is_for_guests_driver(&self, from: PortId, entry: PortId, smp: &Smp) -> bool {
        smp.method == Method::SET && from != entry && self.is_guests_port(entry)
    }
}
