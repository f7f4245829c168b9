//! A buffer of entries that are yet to be written to the tables.
//!
//! Routing goes by LID and tables go by switch, so each entry written at once would miss the cache.

use std::sync::Mutex;

use super::subnet::Subnet;
use crate::Tables;

/// The LIDs that the buffer holds. It is an odd number of cache lines, so that switches' rows do not crowd into a few
/// cache sets.
const WIDTH: usize = 3 * 64;

pub(super) struct Staged {
    /// By column: its LID.
    lids: Vec<usize>,
    batch_start: usize,
    /// By switch and column: the output port.
    entries: Vec<[u8; WIDTH]>,
}

impl Staged {
    pub fn new(switches: usize) -> Self {
        Self { lids: Vec::new(), batch_start: 0, entries: vec![[0; WIDTH]; switches] }
    }

    /// Every switch's entries for these LIDs must be filled in before the next batch.
    pub fn start_batch(
        &mut self,
        lids: impl ExactSizeIterator<Item = usize>,
        subnet: &Subnet,
        tables: &Mutex<&mut Tables>,
    ) {
        if self.lids.len() + lids.len() > WIDTH {
            self.flush(subnet, tables);
        }
        self.batch_start = self.lids.len();
        self.lids.extend(lids);
    }

    pub fn batch_of(&mut self, switch: usize) -> &mut [u8] {
        &mut self.entries[switch][self.batch_start..self.lids.len()]
    }

    pub fn flush(&mut self, subnet: &Subnet, tables: &Mutex<&mut Tables>) {
        let runs = self.lids.chunk_by(|lid, next| lid + 1 == *next);
        let runs: Vec<_> = runs.map(|run| run[0]..run[0] + run.len()).collect();
        let mut tables = tables.lock().expect("no thread panics while it writes");
        for (switch, row) in subnet.switches.iter().zip(&self.entries) {
            let (table, mut column) = (tables.of_mut(switch.node), 0);
            for run in &runs {
                match run.len() {
                    1 => table[run.start] = row[column],
                    length => table[run.clone()].copy_from_slice(&row[column..][..length]),
                }
                column += run.len();
            }
        }
        self.lids.clear();
    }
}
