//! The checks of a packet's addresses: LIDs on an InfiniBand port, and GIDs on a RoCE one and between subnets.

use std::fmt::Display;

use softib_fabric::{Addressee, FabricView, NoRoute, PortId, Route};
use softib_wire::{Gid, Lid, PortState};

use super::destination::Path;
use crate::rules::Settings;
use crate::verbs::ROCE_ADVICE;

/// A sentence on how a port must address another, if a router lies between them.
pub(super) fn advice_on_crossing(view: &FabricView, from: PortId, to: PortId) -> String {
    match view.is_beyond_router(from, to).then(|| view.address_beyond(from, to)) {
        None => String::new(),
        Some(Err(why)) => format!(". The two are in different subnets, and {why}"),
        Some(Ok(Addressee { dlid, .. })) => format!(
            ". The two are in different subnets, so the address needs a router's LID ({dlid}), is_global, the dgid {} \
             and a hop limit above 1; rdma_cm finds them",
            view.gid(to)
        ),
    }
}

impl Path {
    fn dgid(&self) -> Gid {
        self.address.global.unwrap_or_default().dgid
    }

    /// The destination as the program named it.
    pub(super) fn destination(&self) -> String {
        if self.is_roce { format!("GID {}", self.dgid()) } else { format!("LID {}", self.address.dlid) }
    }

    /// How the program should have named a port.
    pub(super) fn address_of(&self, view: &FabricView, port: PortId) -> String {
        match view.station(port) {
            Some(station) => format!("GID {}", station.gid_like(self.sgid)),
            None => format!("LID {}{}", view.port(port).lid, advice_on_crossing(view, self.from, port)),
        }
    }

    /// The way to the port that takes the packet, or why none does.
    pub(super) fn arrive(&self, view: &FabricView) -> Result<Route, String> {
        let route = *self.route.as_ref().map_err(|lost| self.explain_loss(view, lost))?;
        let (own, dgid) = (view.gid(route.to), self.dgid());
        if self.address.global.is_none() && view.is_router(view.port(route.to).node) {
            return Err(format!(
                "{} leads to {}, and a router forwards only packets with a GRH; set is_global, the dgid and a hop limit above 1",
                self.destination(),
                view.name(route.to)
            ));
        }
        if self.address.global.is_none()
            || self.flow.dlid.is_multicast()
            || view.answers_to_gid(route.to, dgid)
        {
            return Ok(route);
        }
        let why = format!(
            "{} leads to {}, whose GID is {own}, not {dgid}",
            self.destination(),
            view.name(route.to)
        );
        if let Some(far) = view.port_beyond(self.from, dgid) {
            return Err(why + &advice_on_crossing(view, self.from, far));
        }
        Err(if dgid.ip().is_ipv4() || dgid == Gid::default() { format!("{why}. {ROCE_ADVICE}") } else { why })
    }

    fn explain_loss(&self, view: &FabricView, lost: &NoRoute) -> String {
        if !self.is_roce {
            let has_only_gid = self.address.global.is_some() && self.address.dlid == Lid(0);
            return match has_only_gid {
                true => format!("{lost}: InfiniBand needs a LID even where there is a GID. {ROCE_ADVICE}"),
                false => lost.to_string(),
            };
        }
        let Some(far) = view.station_with(self.dgid()) else {
            return format!("{} is a multicast group, which only UD can send to", self.destination());
        };
        match [self.from, far].into_iter().find(|end| view.port(*end).state != PortState::Active) {
            Some(down) => {
                format!("{} cannot be reached, because {} is down", self.destination(), view.name(down))
            }
            None => format!(
                "{} is at LID {} in the fabric underneath, where {lost}",
                self.destination(),
                self.flow.dlid
            ),
        }
    }

    /// A connected QP takes packets only from the address that it is connected to. Those of another subnet may come
    /// through any router, so there the address is the GID.
    pub(super) fn check_sender(
        &self,
        view: &FabricView,
        home: PortId,
        settings: &Settings,
        name: &dyn Display,
    ) -> Result<(), String> {
        let base_lid = |lid: Lid| lid.0 - u16::from(lid.path_bits(self.source.lmc));
        match self.is_roce || self.flow.global.is_some() {
            true if !self.is_roce && settings.peer_gid != self.sgid => Err(format!(
                "{name} is not connected to this QP's GID{}",
                advice_on_crossing(view, home, self.from)
            )),
            true if settings.peer_gid != self.sgid => Err(format!(
                "{name} is connected to GID {}, and this QP sends from GID {}, at index {}",
                settings.peer_gid,
                self.sgid,
                self.address.global.unwrap_or_default().sgid_index
            )),
            false if base_lid(settings.peer_lid) != base_lid(self.slid) => Err(format!(
                "{name} is connected to LID {}, and this QP is at LID {}",
                settings.peer_lid, self.slid
            )),
            _ => Ok(()),
        }
    }
}
