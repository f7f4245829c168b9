//! The channel dependency graph (Dally and Seitz): which output can wait for which.

use softib_topo::End;
use softib_wire::smp::LinearForwardingBlock;

use super::island::{Destination, Island, Switch};

/// Tables are read this many LIDs at a time, so that all switches' entries for them stay in cache.
const TILE: usize = 128;

/// The ports of the next switch by which packets leave.
type PortSet = [u64; 4];

/// By switch and output port.
pub(super) struct Turns(Vec<Vec<PortSet>>);

impl Turns {
    /// Also returns the destinations that some switch drops or misdelivers.
    pub fn record(island: &Island) -> (Self, Vec<Destination>) {
        let switches = &island.switches;
        let mut turns: Vec<_> = switches.iter().map(|switch| vec![[0; 4]; switch.neighbours.len()]).collect();
        let mut strays = Vec::new();
        let mut tile = vec![[0; TILE]; switches.len()];
        for destinations in island.destinations.chunks(TILE) {
            copy_entries(switches, destinations, &mut tile);
            let mut is_stray = [false; TILE];
            for (at, (switch, turns)) in switches.iter().zip(&mut turns).enumerate() {
                let turns = &mut turns[..switch.neighbours.len()];
                for (column, &port) in tile[at][..destinations.len()].iter().enumerate() {
                    match switch.neighbour(port) {
                        Some(next) => {
                            let onward = tile[next][column];
                            turns[usize::from(port)][usize::from(onward / 64)] |= 1 << (onward % 64);
                        }
                        None => is_stray[column] |= destinations[column].exit != (at, port),
                    }
                }
            }
            strays.extend(destinations.iter().zip(is_stray).filter(|pair| pair.1).map(|pair| *pair.0));
        }
        (Self(turns), strays)
    }

    /// A depth-first search, which uses up each turn as it takes it.
    pub fn find_cycle(mut self, island: &Island) -> Option<Vec<End>> {
        let switches = &island.switches;
        let mut is_on_path: Vec<_> = self.0.iter().map(|ports| vec![false; ports.len()]).collect();
        let outputs = (0..switches.len())
            .flat_map(|at| (0..=u8::MAX).take(switches[at].neighbours.len()).map(move |port| (at, port)));
        let mut path = Vec::new();
        for start in outputs {
            path.push(start);
            while let Some(&(at, port)) = path.last() {
                let turn = switches[at].neighbour(port).zip(take_one(&mut self.0[at][usize::from(port)]));
                is_on_path[at][usize::from(port)] = turn.is_some();
                match turn {
                    None => path.truncate(path.len() - 1),
                    Some((next, onward)) if switches[next].neighbour(onward).is_none() => {}
                    Some((next, onward)) if is_on_path[next][usize::from(onward)] => {
                        let cycle = path.into_iter().skip_while(|&output| output != (next, onward));
                        return Some(cycle.map(|(at, port)| switches[at].output(port)).collect());
                    }
                    Some(output) => path.push(output),
                }
            }
        }
        None
    }
}

fn copy_entries(switches: &[Switch], destinations: &[Destination], tile: &mut [[u8; TILE]]) {
    let mut column = 0;
    for run in destinations.chunk_by(|a, b| a.lid + 1 == b.lid) {
        for (switch, row) in switches.iter().zip(&mut *tile) {
            let entries = switch.table.get(usize::from(run[0].lid)..).unwrap_or_default();
            let (known, beyond) = row[column..][..run.len()].split_at_mut(run.len().min(entries.len()));
            known.copy_from_slice(&entries[..known.len()]);
            beyond.fill(LinearForwardingBlock::NO_PORT);
        }
        column += run.len();
    }
}

fn take_one(set: &mut PortSet) -> Option<u8> {
    let (word, first) = set.iter_mut().zip([0, 64, 128, 192]).find(|(word, _)| **word != 0)?;
    let port = first + word.trailing_zeros() as u8;
    *word &= *word - 1;
    Some(port)
}
