//! The adapter behind its registers: its parts, its doorbells, and what it does for the fabric.

use std::io;
use std::time::{Duration, Instant};

use softib_control::guest::GuestPorts;
use softib_hca::AsyncEvent;
use softib_wire::transport::Qpn;

use crate::abi::entries::{Eqe, event};
use crate::abi::{UARS, doorbell};
use crate::management::SpecialQps;
use crate::multicast::Groups;
use crate::objects::Objects;
use crate::qp::Qps;

/// No new request is started after this, since the guest may be waiting to reach a register.
const TURN: Duration = Duration::from_micros(200);
const MADS_PER_TURN: usize = 64;

pub struct Device {
    pub objects: Objects,
    pub qps: Qps,
    pub special: SpecialQps,
    pub groups: Groups,
    /// It is dropped last, which gives the host back.
    pub ports: GuestPorts,
    /// By UAR: the first half of a request for a CQ's event.
    cq_requests: Vec<u32>,
}

/// Which of the adapter's descriptors are readable.
#[derive(Clone, Copy, Default)]
pub struct Readable {
    pub doorbell: bool,
    pub events: bool,
    pub ports: bool,
}

impl Device {
    pub fn new(objects: Objects, ports: GuestPorts) -> Self {
        let (qps, special, groups) = Default::default();
        Self { objects, qps, special, groups, ports, cq_requests: vec![0; UARS as usize] }
    }

    /// Destroys every object, and takes the links down.
    pub fn close(&mut self) {
        self.qps.clear(&self.objects);
        self.objects.reset();
        (self.special, self.groups) = Default::default();
        for port in 1..=self.ports.adapter.ports.len() as u8 {
            // A daemon that has ended shows when MADs are next read.
            let _ = self.ports.close_port(port).and_then(|()| self.ports.set_capabilities(port, 0, false));
        }
    }

    pub fn ring(&mut self, uar: u32, offset: u32, value: u32) {
        let Objects { memory, eqs, cqs, .. } = &mut self.objects;
        let Some(cq_request) = self.cq_requests.get_mut(uar as usize) else { return };
        match offset {
            doorbell::SEND => match self.special.offset(Qpn::new(value >> 8)) {
                Some(special) => self.special.ring(special, uar),
                None => self.qps.ring(Qpn::new(value >> 8), uar),
            },
            doorbell::CQ_REQUEST => *cq_request = value,
            doorbell::CQ_POLLED => cqs.arm((memory, eqs), uar, *cq_request, value),
            0x800..0x820 if offset.is_multiple_of(8) => {
                eqs.ring(memory, 4 * uar + (offset - doorbell::EQS) / 8, value)
            }
            _ => {}
        }
    }

    /// Returns when there will be more to do. It fails once the host has lost power, or the fabric has stopped.
    pub fn work(&mut self, readable: Readable) -> io::Result<Option<Instant>> {
        let until = Instant::now() + TURN;
        for handle in self.objects.verbs.turn(readable.doorbell) {
            self.qps.supply(&mut self.objects, handle);
        }
        if readable.events {
            let events = self.objects.verbs.take_events();
            // "Last WQE reached" promises that the QP's completions are all there.
            self.qps.pass_completions(&mut self.objects);
            events.into_iter().try_for_each(|(event, object)| self.pass_event(event, object as u32))?;
        }
        for _ in (0..MADS_PER_TURN).take_while(|_| readable.ports) {
            let Some(arrival) = self.ports.next_mad()? else { break };
            self.special.accept(arrival);
        }
        let times =
            [self.special.work(&mut self.objects, &self.ports), self.qps.work(&mut self.objects, until)];
        Ok(times.into_iter().flatten().min())
    }

    fn pass_event(&mut self, event: AsyncEvent, object: u32) -> io::Result<()> {
        let kind = match event {
            AsyncEvent::DeviceFatal => return Err(io::Error::other("the adapter has failed")),
            AsyncEvent::PortActive | AsyncEvent::PortError => {
                let subtype =
                    if event == AsyncEvent::PortActive { event::PORT_ACTIVE } else { event::PORT_DOWN };
                let change = Eqe { kind: event::PORT_CHANGE, subtype, port: object as u8, ..Eqe::default() };
                self.objects.eqs.raise(&self.objects.memory, change);
                return Ok(());
            }
            AsyncEvent::QpFatal => event::QP_FATAL,
            AsyncEvent::QpRequestError => event::QP_REQUEST_ERROR,
            AsyncEvent::QpAccessError => event::QP_ACCESS_ERROR,
            AsyncEvent::Established => event::ESTABLISHED,
            AsyncEvent::SendQueueDrained => event::SEND_QUEUE_DRAINED,
            AsyncEvent::LastWqeReached => event::LAST_WQE_REACHED,
            // The driver finds a port's other changes in the SMPs that pass through it.
            _ => return Ok(()),
        };
        if self.qps.contains(Qpn::new(object)) {
            self.objects.raise(kind, object);
            self.qps.review(&self.objects, Qpn::new(object));
        }
        Ok(())
    }
}
