//! The physical layer: which rates a link can run at, and how it goes down and trains again.
//!
//! As on hardware, a change to the enabled widths and speeds waits for the link's next training.

use std::sync::atomic::Ordering::Relaxed;

use softib_wire::{PhysicalState, PortState, Rate, Speed, Width};

use crate::counters::Counter;
use crate::port::Port;
use crate::{Fabric, PortId};

/// The widths of a port with this cable. Links of two lanes came with HDR.
pub(crate) fn supported_widths(cable: Rate) -> u8 {
    let has_2x = cable.width == Width::X2 || cable.speed >= Speed::Hdr;
    let widths =
        Width::ALL.into_iter().filter(|&width| width <= cable.width && (width != Width::X2 || has_2x));
    widths.fold(0, |bits, width| bits | width.bit())
}

/// The best rate that both ends enable, within the limit of a degraded cable.
fn negotiate(ends: [&Port; 2], limit: Option<&Rate>) -> Option<Rate> {
    let has_width = |&width: &Width| {
        limit.is_none_or(|limit| width <= limit.width)
            && ends.iter().all(|end| end.info.width_enabled & width.bit() != 0)
    };
    let has_speed = |&speed: &Speed| {
        limit.is_none_or(|limit| speed <= limit.speed)
            && ends.iter().all(|end| end.info.enables(speed) && (speed != Speed::Fdr10 || end.enables_fdr10))
    };
    Some(Rate {
        width: Width::ALL.into_iter().rfind(has_width)?,
        speed: Speed::ALL.into_iter().rfind(has_speed)?,
    })
}

impl Port {
    /// Sets PortInfo for a link that has just trained to `rate`, or is down. A port that is down reports its last rate.
    pub(crate) fn show_link(&mut self, rate: Option<Rate>) {
        let (state, physical) = match rate {
            Some(_) => (PortState::Init, PhysicalState::LinkUp),
            None if self.is_disabled() => (PortState::Down, PhysicalState::Disabled),
            None => (PortState::Down, PhysicalState::Polling),
        };
        (self.info.state, self.info.physical_state) = (state as u8, physical as u8);
        self.rate = rate.unwrap_or(self.rate);
        self.info.set_active_rate(self.rate);
    }

    fn is_disabled(&self) -> bool {
        self.info.physical_state == PhysicalState::Disabled as u8
    }
}

impl Fabric {
    /// Takes a link down. The link comes back in Init at once, if its ends can agree on a rate.
    pub(crate) fn retrain(&mut self, id: PortId) {
        let peer = self.view.peer(id);
        let has_power = [id].into_iter().chain(peer).all(|end| self.view.has_power(self.view.node_of(end)));
        let rate = match peer {
            _ if !has_power => None,
            Some(peer) => {
                let ends = [&self.ports[id.index()], &self.ports[peer.index()]];
                let may_train =
                    !self.view.is_unplugged(id) && !ends.iter().any(|end| end.is_closed || end.is_disabled());
                negotiate(ends, self.rate_limits.get(&id)).filter(|_| may_train)
            }
            None => Some(self.ports[id.index()].rate).filter(|_| self.view.number(id) == 0),
        };
        for end in [Some(id), peer].into_iter().flatten() {
            let was_up = self.view.state(end) != PortState::Down;
            self.ports[end.index()].show_link(rate);
            self.publish(end);
            if was_up {
                self.counters.add(end, Counter::LinkDowned, 1);
                self.view.port_record(end).link_downs.fetch_add(1, Relaxed);
                self.announce_port_change(end);
            }
            if was_up || rate.is_some() {
                self.report_link_change(end);
            }
        }
    }
}
