//! The channel dependency graph (Dally and Seitz): which output can wait for which. Its edges are *turns*: an output,
//! and the output of the next switch by which some route goes on.

use softib_topo::End;
use softib_wire::smp::LinearForwardingBlock;

use super::island::{Destination, Island, Switch};
use crate::parallel;

/// Tables are read this many LIDs at a time, so that all switches' entries for them stay in cache.
pub(super) const TILE: usize = 192;

/// Large tables are read in parts, side by side. Each part has its own copy of the turns.
const ENTRIES_PER_PART: usize = 1 << 20;
const MAX_PARTS: usize = 4;

/// A set of ports is a mask of this many words.
const WORDS: usize = 4;

/// By switch, word and output port: the ports of the next switch by which packets leave. Few switches
/// have ports beyond the first word, so this order keeps the rest out of cache.
pub(super) struct Turns(Vec<Vec<u64>>);

impl Turns {
    pub fn none(island: &Island) -> Self {
        Self(island.switches.iter().map(|switch| vec![0; WORDS * switch.neighbours.len()]).collect())
    }

    /// Records that packets which leave a switch by `port` leave the next by `onward`.
    #[inline]
    pub fn add(&mut self, at: usize, port: u8, onward: u8) {
        let ports = self.0[at].len() / WORDS;
        self.0[at][usize::from(onward / 64) * ports + usize::from(port)] |= 1 << (onward % 64);
    }

    /// The turns of all switches' routes. Also returns the destinations that some switch drops or misdelivers.
    pub fn record(island: &Island, destinations: &[Destination]) -> (Self, Vec<Destination>) {
        let parts = (island.switches.len() * destinations.len() / ENTRIES_PER_PART).clamp(1, MAX_PARTS);
        let parts: Vec<_> = destinations.chunks(destinations.len().div_ceil(parts).max(1)).collect();
        let recorded = parallel::each(&parts, |part| Self::record_part(island, part)).into_iter();
        let all = recorded.reduce(|(mut turns, strays), (more, more_strays)| {
            for (words, more) in turns.0.iter_mut().zip(more.0) {
                words.iter_mut().zip(more).for_each(|(word, more)| *word |= more);
            }
            (turns, [strays, more_strays].concat())
        });
        all.unwrap_or_else(|| (Self::none(island), Vec::new()))
    }

    fn record_part(island: &Island, destinations: &[Destination]) -> (Self, Vec<Destination>) {
        let (switches, Self(mut turns)) = (&island.switches, Self::none(island));
        let mut strays = Vec::new();
        let mut tile = vec![[0; TILE]; switches.len()];
        for destinations in destinations.chunks(TILE) {
            copy_entries(switches, destinations, &mut tile);
            let mut is_stray = [false; TILE];
            for (at, (switch, turns)) in switches.iter().zip(&mut turns).enumerate() {
                // By port: the entries of the switch that it leads to.
                let mut rows = [None; 256];
                for (row, next) in rows.iter_mut().zip(&switch.neighbours) {
                    *row = next.map(|next| &tile[next as usize]);
                }
                let (turns, ports) = (&mut turns[..], switch.neighbours.len());
                for (column, &port) in tile[at][..destinations.len()].iter().enumerate() {
                    match rows[usize::from(port)].map(|row| row[column]) {
                        // The usual case is apart, since its place is known before its entry is read.
                        Some(onward @ ..64) => turns[usize::from(port)] |= 1 << onward,
                        Some(onward) => {
                            turns[usize::from(onward / 64) * ports + usize::from(port)] |= 1 << (onward % 64);
                        }
                        None => is_stray[column] |= destinations[column].exit != (at, port),
                    }
                }
            }
            strays.extend(destinations.iter().zip(is_stray).filter(|pair| pair.1).map(|pair| *pair.0));
        }
        (Self(turns), strays)
    }

    /// Finds a cycle of outputs by a depth-first search, which removes each turn as it takes it.
    pub fn find_cycle(mut self, island: &Island) -> Option<Vec<End>> {
        let switches = &island.switches;
        let mut is_on_path: Vec<_> =
            switches.iter().map(|switch| vec![false; switch.neighbours.len()]).collect();
        let outputs = (0..switches.len())
            .flat_map(|at| (0..=u8::MAX).take(switches[at].neighbours.len()).map(move |port| (at, port)));
        // By switch: the outputs that are known to be on no cycle.
        let (mut path, mut cleared) = (Vec::new(), vec![[0; WORDS]; switches.len()]);
        for start in outputs {
            path.push(start);
            while let Some(&(at, port)) = path.last() {
                let next = switches[at].neighbour(port);
                let turn = next.and_then(|next| Some((next, self.take_one(at, port, &cleared[next])?)));
                is_on_path[at][usize::from(port)] = turn.is_some();
                match turn {
                    None => {
                        cleared[at][usize::from(port / 64)] |= 1 << (port % 64);
                        path.pop();
                    }
                    Some((next, onward)) if switches[next].neighbour(onward).is_none() => {
                        cleared[next][usize::from(onward / 64)] |= 1 << (onward % 64);
                    }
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

    /// Removes one of an output's turns, other than those into the ports of `cleared`.
    fn take_one(&mut self, at: usize, port: u8, cleared: &[u64; WORDS]) -> Option<u8> {
        let ports = self.0[at].len() / WORDS;
        (0..WORDS).find_map(|index| {
            let word = &mut self.0[at][index * ports + usize::from(port)];
            let left = *word & !cleared[index];
            *word = left & left.wrapping_sub(1);
            (left != 0).then(|| (64 * index) as u8 + left.trailing_zeros() as u8)
        })
    }
}

pub(super) fn copy_entries(switches: &[Switch], destinations: &[Destination], tile: &mut [[u8; TILE]]) {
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
