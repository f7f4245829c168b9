//! Port counters. They are the daemon's own, so that counting shares no cache line.

use std::collections::HashSet;

use softib_wire::Lid;

use crate::forward::{Cause, Dropped, Lane};
use crate::{Fabric, PortId};

/// Packets that all took one route. A word is four bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: u64,
    pub words: u64,
}

/// A port's data counters, which stop at their maximum (IBA 16.1.3.5). MADs are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    pub xmit_words: u64,
    pub rcv_words: u64,
    pub xmit_packets: u64,
    pub rcv_packets: u64,
    /// Packets that could not leave by this port.
    pub xmit_discards: u64,
    /// Packets that came in by this port, and for which the switch had no way on.
    pub rcv_switch_relay_errors: u64,
    /// Packets that ended here but were for another LID, or came while the port was not Active.
    pub rcv_errors: u64,
}

impl Fabric {
    pub fn counters(&self, port: PortId) -> PortCounters {
        self.counters[port.index()]
    }

    /// Counts traffic on each link that it crosses by the present tables, and where it is dropped.
    pub fn count(&mut self, from: PortId, dlid: Lid, traffic: Traffic) {
        let mut links = Vec::new();
        let end = self.view.walk(from, dlid, Lane::Data, |sender, receiver| links.push((sender, receiver)));
        if let Err(Dropped { at, cause }) = end {
            let counter = match cause {
                Cause::NotUnicast | Cause::CannotSend(_) => &mut self.counters[at.index()].xmit_discards,
                Cause::NoEntry | Cause::NoSuchPort(_) | Cause::TurnsBack => {
                    &mut self.counters[at.index()].rcv_switch_relay_errors
                }
                Cause::WrongLid => &mut self.counters[at.index()].rcv_errors,
                Cause::CannotReceive(_) => {
                    // The packets did leave the other end of the cable.
                    if let Some(sender) = self.view.peer(at) {
                        self.counters[sender.index()].transmit(traffic);
                    }
                    &mut self.counters[at.index()].rcv_errors
                }
                Cause::Loop => {
                    // Packets go round once, and time out in the queue that closes the loop.
                    let mut seen = HashSet::new();
                    let repeat = links.iter().position(|&link| !seen.insert(link));
                    let blocked = repeat.map_or(at, |index| links[index].0);
                    links.truncate(repeat.unwrap_or(links.len()));
                    &mut self.counters[blocked.index()].xmit_discards
                }
            };
            add(counter, traffic.packets);
        }
        for (sender, receiver) in links {
            self.counters[sender.index()].transmit(traffic);
            self.counters[receiver.index()].receive(traffic);
        }
    }
}

impl PortCounters {
    fn transmit(&mut self, traffic: Traffic) {
        add(&mut self.xmit_packets, traffic.packets);
        add(&mut self.xmit_words, traffic.words);
    }

    fn receive(&mut self, traffic: Traffic) {
        add(&mut self.rcv_packets, traffic.packets);
        add(&mut self.rcv_words, traffic.words);
    }
}

fn add(counter: &mut u64, amount: u64) {
    *counter = counter.saturating_add(amount);
}
