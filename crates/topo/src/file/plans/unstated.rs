//! What a plan leaves open, and a comparison must not hold against a fabric.

use std::collections::BTreeMap;

use softib_wire::{Rate, Speed, Width};

use crate::End;
use crate::file::rate::StatedRate;

/// What a file does not say, though its topology must. The default is a scan's: nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unstated {
    is_plan: bool,
    has_director: bool,
    /// By either end: the cables that have no exact rate.
    rates: BTreeMap<End, PlannedRate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlannedRate {
    Parts(StatedRate),
    /// Any rate that is sold as fast as this one: 200 Gb/s is 4xHDR or 2xNDR.
    AsFastAs(Rate),
}

impl Unstated {
    pub(super) fn of_plan(has_director: bool) -> Self {
        Self { is_plan: true, has_director, rates: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, ends: [End; 2], rate: PlannedRate) {
        self.rates.extend(ends.map(|end| (end, rate)).into_iter().filter(|_| rate.exact().is_none()));
    }

    /// Whether the file may leave out whole kinds of cable, such as the hosts'.
    pub fn is_plan(&self) -> bool {
        self.is_plan
    }

    /// Whether the cables inside a director are left out.
    pub fn has_director(&self) -> bool {
        self.has_director
    }

    /// A cable's rate as a plan's cell, which says no more than the file did.
    pub fn cell(&self, end: End, rate: Rate) -> String {
        match self.rates.get(&end) {
            None => rate.to_string(),
            Some(PlannedRate::Parts(_)) => String::new(),
            Some(PlannedRate::AsFastAs(rate)) => format!("{}G", f64::from(rate.nominal_mbps()) / 1e3),
        }
    }

    /// Whether the file leaves it open for the cable on a port to run at this rate.
    pub fn allows(&self, end: End, rate: Rate) -> bool {
        self.rates.get(&end).is_some_and(|planned| match *planned {
            PlannedRate::Parts(_) => planned.or(rate) == rate,
            PlannedRate::AsFastAs(other) => other.nominal_mbps() == rate.nominal_mbps(),
        })
    }
}

impl PlannedRate {
    pub const NONE: Self = Self::Parts(StatedRate::NONE);

    pub fn of_mbps(mbps: f64) -> Option<Self> {
        let rates =
            [Width::X4, Width::X2, Width::X1].map(|width| Speed::ALL.map(|speed| Rate { width, speed }));
        rates.into_iter().flatten().find(|rate| f64::from(rate.nominal_mbps()) == mbps).map(Self::AsFastAs)
    }

    pub fn exact(self) -> Option<Rate> {
        match self {
            Self::Parts(parts) if parts.is_complete() => Some(parts.or_default()),
            _ => None,
        }
    }

    /// The rate, with what it lacks taken from `other`.
    pub fn or(self, other: Rate) -> Rate {
        match self {
            Self::Parts(parts) => parts.or(other.into()).or_default(),
            Self::AsFastAs(rate) => rate,
        }
    }
}

/// The commonest of the rates that are given, or else the rate of any link that states none.
pub(super) fn usual_rate(rates: impl Iterator<Item = PlannedRate>) -> Rate {
    let (default, mut counts) = (StatedRate::NONE.or_default(), BTreeMap::<Rate, usize>::new());
    rates
        .filter(|&rate| rate != PlannedRate::NONE)
        .for_each(|rate| *counts.entry(rate.or(default)).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(default, |(rate, _)| rate)
}
