//! What the route to a LID can carry, found by following the forwarding tables.

use softib_topo::End;
use softib_wire::sa::rate_code;
use softib_wire::smp::{MAX_HOPS, PortInfo, SlToVlTable};
use softib_wire::{Lid, Rate, Sl};

use crate::view::{EndPort, View, link_mtu};

pub(super) struct Route {
    pub mtu: u8,
    slowest: Option<Rate>,
    /// A bit for each SL that some port on the way discards.
    dropped_sls: u16,
}

impl Route {
    /// `None` if packets from `source` to `dlid` would not reach `destination`.
    pub fn follow(view: View, source: &EndPort, destination: &EndPort, dlid: Lid) -> Option<Route> {
        let mut route = Route { mtu: source.mtu(), slowest: source.info.rate(&source.info), dropped_sls: 0 };
        route.cross(&destination.info, &destination.info);
        if source.end == destination.end {
            return Some(route);
        }
        let mut at = source.end;
        if !source.is_switch() {
            route.map_lanes(view, at, 0);
            at = view.subnet.port(at)?.peer?;
        }
        // A table with a loop in it ends the walk too.
        for _ in 0..=MAX_HOPS {
            if at == destination.end {
                return Some(route);
            }
            let exit = End { port: view.subnet.route(at.node, dlid)?, ..at };
            if exit == destination.end {
                return Some(route);
            }
            let port = view.subnet.port(exit)?;
            route.cross(&port.info, &view.subnet.port(End { port: 0, ..at })?.info);
            route.map_lanes(view, exit, at.port);
            at = port.peer?;
        }
        None
    }

    pub fn rate(&self) -> Option<u8> {
        self.slowest.map(rate_code)
    }

    pub fn carries(&self, sl: Sl) -> bool {
        self.dropped_sls >> sl.get() & 1 == 0
    }

    fn cross(&mut self, port: &PortInfo, capable: &PortInfo) {
        self.mtu = self.mtu.min(link_mtu(port));
        self.slowest =
            self.slowest.into_iter().chain(port.rate(capable)).min_by_key(|rate| rate.nominal_mbps());
    }

    fn map_lanes(&mut self, view: View, exit: End, input: u8) {
        let Some(bytes) = view.subnet.sl_to_vl(exit, input) else { return };
        let table = SlToVlTable { packed: u64::from_be_bytes(bytes) };
        let dropped = Sl::all().into_iter().filter(|&sl| table.vl(sl) == SlToVlTable::DROP);
        dropped.for_each(|sl| self.dropped_sls |= 1 << sl.get());
    }
}
