//! The checks of a packet's addresses: LIDs on an InfiniBand port, and GIDs on a RoCE one.

use std::fmt::Display;

use softib_fabric::{FabricView, NoRoute, PortId, Route};
use softib_wire::{Gid, Lid, PortState};

use super::destination::Path;
use crate::rules::Settings;
use crate::verbs::ROCE_ADVICE;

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
            None => format!("LID {}", view.port(port).lid),
        }
    }

    /// The way to the port that takes the packet, or why none does.
    pub(super) fn arrive(&self, view: &FabricView) -> Result<Route, String> {
        let route = *self.route.as_ref().map_err(|lost| self.explain_loss(view, lost))?;
        let (own, dgid) = (view.gid(route.to), self.dgid());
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

    /// A connected QP takes packets only from the address that it is connected to.
    pub(super) fn check_sender(&self, settings: &Settings, name: &dyn Display) -> Result<(), String> {
        let base_lid = |lid: Lid| lid.0 - u16::from(lid.path_bits(self.source.lmc));
        match self.is_roce {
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
