//! The fields that the lists have in common.

use softib_wire::{Guid, Lid, Speed, Width};

use crate::file::line::{self, Address, Expected, Plug, Role};
pub(super) use crate::text::after;

/// Takes words off the front of a line.
pub(super) struct Words<'a>(pub &'a str);

impl<'a> Words<'a> {
    /// The next word, or an empty string at the end of the line.
    pub fn word(&mut self) -> &'a str {
        let (word, rest) = line::take(self.0.trim_start(), |c| !c.is_whitespace());
        self.0 = rest;
        word
    }

    pub fn guid(&mut self) -> Result<Guid, Expected> {
        line::guid(self.word()).ok_or("a GUID like 0x0002c90300000011")
    }

    pub fn lid(&mut self) -> Result<u16, Expected> {
        self.word().parse().map_err(|_| "a LID")
    }
}

pub(super) fn role(word: &str) -> Option<Role> {
    let roles = [("sw", Role::Switch), ("switch", Role::Switch), ("ca", Role::Adapter)];
    let mut roles = roles.into_iter().chain([("rt", Role::Router), ("router", Role::Router)]);
    roles.find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, role)| role)
}

pub(super) fn port(word: &str) -> Result<u8, Expected> {
    line::port_number(word).ok_or("a port number from 1 to 254")
}

pub(super) fn plug(port: u8, guid: Option<Guid>, lid: u16) -> Plug {
    Plug { port, guid, address: Address { lid: Some(Lid(lid)).filter(|lid| lid.is_unicast()), lmc: 0 } }
}

/// Parses a width such as `4x` or `4X`.
pub(in crate::file) fn width(word: &str) -> Option<Width> {
    Width::from_lanes(word.strip_suffix(['x', 'X'])?.parse().ok()?)
}

/// A lane's speed in Gb/s, as it signals (`53.125`) or as it is sold (`50`), or else its name.
pub(in crate::file) fn speed(word: &str) -> Option<Speed> {
    let Ok(gbps) = word.parse::<f64>() else { return Speed::from_name(word) };
    let fits = |speed: &Speed| (1.0..1.07).contains(&(gbps * 1000.0 / f64::from(speed.nominal_mbps())));
    Speed::ALL.into_iter().find(fits)
}
