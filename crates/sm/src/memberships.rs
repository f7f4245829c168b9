//! The P_Key tables that a manager keeps when it was given no partitions.
//!
//! A port forgets its table when it is reset, so the manager remembers each one for as long as it is master.

use std::collections::{BTreeSet, HashMap};

use softib_topo::End;
use softib_wire::{Guid, Pkey};

use crate::Error;
use crate::pkeys::{self, partition};
use crate::survey::{Load, Survey};

/// The P_Key tables by port GUID. The map is empty on an open subnet, where every port is a full member of the default
/// partition and of no other.
#[derive(Clone, Default)]
pub(crate) struct Memberships(HashMap<Guid, Box<[Pkey]>>);

impl Memberships {
    /// Takes in the tables that were just read. Returns a warning for each port of a partitioned subnet whose
    /// partitions the manager cannot know.
    pub fn learn(&mut self, survey: &Survey, is_takeover: bool) -> Vec<Error> {
        let is_known = |end| survey.port(end).pkey_load != Load::Refused && pkeys::room(survey, end) != 0;
        let ports = || survey.end_ports.iter().filter(|port| is_known(port.end));
        let is_evidence = |end| shows_partitioning(survey, end) && (is_takeover || survey.is_in_use(end));
        // On a subnet that this manager brought up itself, keys that a port arrives with are another subnet's.
        let was_taken_over = survey.usual.subnet_prefix.is_some();
        let is_partitioned = |end| is_evidence(end) || (was_taken_over && shows_partitioning(survey, end));
        if self.0.is_empty() && !ports().any(|port| is_partitioned(port.end)) {
            return Vec::new();
        }
        let mut warnings = Vec::new();
        for port in ports() {
            let (end, held) = (port.end, &survey.port(port.end).pkeys);
            let is_fresh_reading = survey.is_in_use(end) && survey.port(end).pkey_load == Load::Pending;
            if self.0.contains_key(&port.guid) && !is_fresh_reading {
                continue;
            }
            let table = if survey.is_in_use(end) || is_evidence(end) {
                held.clone()
            } else if shows_partitioning(survey, end) {
                warnings.push(Error::OwnPkeys { place: survey.name(end) });
                held.clone()
            } else {
                // A port powers on as a full member, which says nothing of what it should be.
                let is_own = end == survey.own_port().end;
                warnings.extend((!is_own).then(|| Error::UnknownPkeys { place: survey.name(end) }));
                [Pkey::DEFAULT.as_limited()].into()
            };
            self.0.insert(port.guid, table);
        }
        warnings
    }

    /// A port's remembered table. Always `None` on an open subnet.
    pub fn table_of(&self, port: Guid) -> Option<&[Pkey]> {
        self.0.get(&port).map(|table| &**table)
    }

    /// The keys of all known partitions, without their membership bits. The default partition is always among them.
    pub fn partitions(&self) -> BTreeSet<u16> {
        let keys = self.0.values().flatten().chain([&Pkey::DEFAULT]);
        keys.map(|&key| partition(key)).filter(|&key| key != 0).collect()
    }
}

/// Whether a port's table is one that neither powering on nor the manager of an open subnet would leave.
fn shows_partitioning(survey: &Survey, end: End) -> bool {
    let keys = || survey.port(end).pkeys.iter().copied().filter(|&key| partition(key) != 0);
    keys().any(|key| partition(key) != partition(Pkey::DEFAULT))
        || (survey.is_configured(end) && !keys().any(|key| key == Pkey::DEFAULT))
}
