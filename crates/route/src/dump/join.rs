//! Joins a dump to a fabric. The two may have been saved at different times, with different LIDs.

use std::collections::{HashMap, HashSet};

use softib_topo::{End, Names, Topology};
use softib_wire::{Guid, Lid};

use super::{Dump, DumpError};
use crate::Tables;

pub struct Loaded {
    /// The fabric, with the LIDs that the tables use.
    pub topology: Topology,
    pub tables: Tables,
    /// Each is one line, and is safe to print.
    pub warnings: Vec<String>,
}

impl Dump<'_> {
    /// Applies the dump to its fabric. Ports are found by the GUIDs in the dump's comments or, where it has none, by
    /// their LIDs.
    pub fn join(mut self) -> Result<Loaded, DumpError> {
        let mut warnings = Vec::new();
        match self.foreign_tables {
            Some((_, first)) if self.tables.is_empty() => return Err(DumpError::OtherFabric(first)),
            Some((count, first)) => {
                warnings.push(format!("{count} of the tables are those of other switches, such as {first}"))
            }
            None if self.tables.is_empty() => return Err(DumpError::NoTables),
            None => {}
        }
        let bare: Vec<_> =
            self.topology.switches().filter(|switch| !self.tables.contains_key(switch)).collect();
        if let Some(&first) = bare.first() {
            let (count, names) = (bare.len(), Names::of(self.topology));
            warnings.push(format!(
                "{count} of the switches have no table, such as {}; is the dump complete?",
                names.node(first)
            ));
        }

        let mut topology = self.readdressed(&mut warnings)?;
        topology.assign_lids();
        let mut tables = Tables::from_fn(&topology, |switch| self.tables.remove(&switch).unwrap_or_default());
        (0..=tables.top().0).for_each(|lid| tables.set_lane(lid, self.lanes[usize::from(lid)]));
        Ok(Loaded { topology, tables, warnings })
    }

    fn readdressed(&self, warnings: &mut Vec<String>) -> Result<Topology, DumpError> {
        let old = self.topology;
        let mut lids = HashMap::<Guid, Vec<u16>>::new();
        (0..=u16::MAX)
            .zip(&self.owners)
            .for_each(|(lid, owner)| owner.iter().for_each(|&it| lids.entry(it).or_default().push(lid)));
        if lids.is_empty() && old.end_ports().all(|end| old.port(end).lid.is_none()) {
            return Err(DumpError::NoLids);
        }

        let own = |end: End| old.port(end).guid;
        let simulated = |end: End| Guid(old.node(end.node).guid.0.wrapping_add(end.port.into()));
        let found = |guid: &dyn Fn(End) -> Guid| {
            old.end_ports().map(guid).filter(|it| lids.contains_key(it)).collect::<HashSet<_>>().len()
        };
        let is_simulated = found(&simulated) > found(&own);
        if is_simulated {
            warnings.push(
                "the port GUIDs in the tables are ibsim's, each a node's GUID plus a port's number"
                    .to_owned(),
            );
        }

        let mut topology = old.clone();
        for end in old.end_ports() {
            match lids.get(&if is_simulated { simulated(end) } else { own(end) }) {
                Some(lids) => {
                    let is_block = |lmc: &u8| {
                        Lid(lids[0])
                            .block(*lmc)
                            .is_some_and(|block| block.eq(lids.iter().copied().take(1 << lmc)))
                    };
                    topology.set_address(
                        end,
                        Some(Lid(lids[0])),
                        (0..=Lid::MAX_LMC).rev().find(is_block).unwrap_or(0),
                    );
                }
                None if old.port(end).lids().any(|lid| self.owners[usize::from(lid)].is_some()) => {
                    topology.set_address(end, None, 0)
                }
                None => {}
            }
        }
        Ok(topology)
    }
}
