//! P_Key, SL-to-VL and multicast tables, which take room in the shared file's pool only once they
//! differ from the default. The pool could hold them all, and its untouched pages cost nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_topo::{Node, NodeId, NodeKind};
use softib_wire::Lid;
use softib_wire::smp::{DATA_SIZE, MulticastForwardingBlock, PkeyBlock, SlToVlTable};

use crate::{Fabric, FabricView, PortId};

/// The multicast LIDs that a switch can forward.
pub(crate) const MULTICAST_TABLE_LEN: usize = 4096;
/// The SLs take the eight VLs in turn.
pub(crate) const DEFAULT_SL_TO_VL: SlToVlTable = SlToVlTable { packed: 0x0123_4567_0123_4567 };
/// No table starts at word 0, which stands for the default.
pub(crate) const POOL_START: u32 = 1;

const PKEY_WORDS: usize = DATA_SIZE / 8;
const POSITIONS_PER_WORD: usize = 64 / MulticastForwardingBlock::PORTS_PER_POSITION;

/// The most words of the pool that a node's tables can take.
pub(crate) fn pool_words(node: &Node) -> usize {
    let ports = node.ports.len();
    match node.kind {
        NodeKind::Adapter => ports * PKEY_WORDS,
        NodeKind::Switch => {
            ports * (PKEY_WORDS + ports) + MULTICAST_TABLE_LEN * mask_words(node.port_count())
        }
    }
}

/// The words in one multicast entry, which has a bit for each port.
fn mask_words(last_number: u8) -> usize {
    usize::from(last_number) / 64 + 1
}

impl FabricView {
    pub(crate) fn pkeys(&self, port: PortId) -> PkeyBlock {
        let Some(words) = self.pooled(&self.port_record(port).pkeys) else {
            return PkeyBlock::default_partition();
        };
        let mut data = [0; DATA_SIZE];
        for (bytes, word) in data.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        PkeyBlock::parse(&data)
    }

    /// The table of packets that came in by the port numbered `input`, and leave by `output`.
    pub(crate) fn sl_to_vl(&self, input: u8, output: PortId) -> SlToVlTable {
        let record = self.port_record(output);
        let by_input = self.pooled(&record.sl_to_vl_by_input);
        let word = by_input.map_or(&record.sl_to_vl, |tables| &tables[usize::from(input)]);
        SlToVlTable { packed: word.load(Relaxed) }
    }

    /// The numbers of the ports to which a switch copies packets for a multicast LID.
    pub(crate) fn multicast_ports(&self, switch: NodeId, mlid: Lid) -> impl Iterator<Item = u8> {
        let top = self.node_record(switch).multicast_top.load(Relaxed);
        let index = usize::from(mlid.0.wrapping_sub(MulticastForwardingBlock::FIRST_LID.0));
        // A manager that does not know of MulticastFDBTop leaves it 0.
        let is_listed = index < MULTICAST_TABLE_LEN && (top == 0 || mlid.0 <= top);
        let mask = is_listed.then(|| self.multicast_mask(switch, index)).flatten();
        (0..=self.last_number(switch)).filter(move |&number| {
            mask.is_some_and(|mask| mask[usize::from(number / 64)].load(Relaxed) >> (number % 64) & 1 != 0)
        })
    }

    pub(crate) fn multicast_block(
        &self,
        switch: NodeId,
        block: usize,
        position: usize,
    ) -> MulticastForwardingBlock {
        let masks = std::array::from_fn(|entry| {
            let mask = self.multicast_mask(switch, block * MulticastForwardingBlock::LEN + entry);
            let word = mask.map_or(0, |mask| mask[position / POSITIONS_PER_WORD].load(Relaxed));
            (word >> position_shift(position)) as u16
        });
        MulticastForwardingBlock { masks }
    }

    fn multicast_mask(&self, switch: NodeId, index: usize) -> Option<&[AtomicU64]> {
        let words = mask_words(self.last_number(switch));
        Some(&self.pooled(&self.node_record(switch).multicast_table)?[index * words..][..words])
    }

    /// The pool from a table's start on, if the table has one.
    fn pooled(&self, place: &AtomicU32) -> Option<&[AtomicU64]> {
        let start = place.load(Acquire) as usize;
        (start != 0).then(|| &self.memory.pool[start..])
    }

    /// A table's words in the pool. If the table has none yet, they are allocated, and `fill` gives them their first
    /// values before any reader can see them.
    fn claim(
        &self,
        pool_used: &mut u32,
        place: &AtomicU32,
        length: usize,
        fill: impl FnOnce(&[AtomicU64]),
    ) -> &[AtomicU64] {
        if let Some(words) = self.pooled(place) {
            return &words[..length];
        }
        let words = &self.memory.pool[*pool_used as usize..][..length];
        fill(words);
        place.store(*pool_used, Release);
        *pool_used += length as u32;
        words
    }
}

fn position_shift(position: usize) -> usize {
    position % POSITIONS_PER_WORD * MulticastForwardingBlock::PORTS_PER_POSITION
}

impl Fabric {
    pub(crate) fn set_pkeys(&mut self, port: PortId, block: &PkeyBlock) {
        if self.view.pkeys(port) == *block {
            return;
        }
        let (record, data) = (self.view.port_record(port), block.emit());
        let write = |words: &[AtomicU64]| {
            for (word, bytes) in words.iter().zip(data.as_chunks().0) {
                word.store(u64::from_ne_bytes(*bytes), Relaxed);
            }
        };
        write(self.view.claim(&mut self.pool_used, &record.pkeys, PKEY_WORDS, write));
        record.pkey_changes.fetch_add(1, Relaxed);
        self.announce_port_change(port);
    }

    /// With no `input`, sets the table of every input port.
    pub(crate) fn set_sl_to_vl(&mut self, input: Option<u8>, output: PortId, table: SlToVlTable) {
        let record = self.view.port_record(output);
        let inputs = usize::from(self.view.last_number(self.view.node_of(output))) + 1;
        let words = match (input, self.view.pooled(&record.sl_to_vl_by_input)) {
            (None, None) => std::slice::from_ref(&record.sl_to_vl),
            (None, Some(tables)) => &tables[..inputs],
            (Some(input), _) if self.view.sl_to_vl(input, output) == table => return,
            (Some(input), _) => {
                let common = record.sl_to_vl.load(Relaxed);
                let fill = |tables: &[AtomicU64]| tables.iter().for_each(|word| word.store(common, Relaxed));
                let tables = self.view.claim(&mut self.pool_used, &record.sl_to_vl_by_input, inputs, fill);
                std::slice::from_ref(&tables[usize::from(input)])
            }
        };
        if words.iter().any(|word| word.load(Relaxed) != table.packed) {
            words.iter().for_each(|word| word.store(table.packed, Relaxed));
            self.advance_epoch();
        }
    }

    pub(crate) fn clear_multicast_table(&self, switch: NodeId) {
        let words = MULTICAST_TABLE_LEN * mask_words(self.view.last_number(switch));
        let table = self.view.pooled(&self.view.node_record(switch).multicast_table).unwrap_or_default();
        table.iter().take(words).for_each(|word| word.store(0, Relaxed));
    }

    pub(crate) fn set_multicast_block(
        &mut self,
        switch: NodeId,
        block: usize,
        position: usize,
        entries: &MulticastForwardingBlock,
    ) {
        if self.view.multicast_block(switch, block, position) == *entries {
            return;
        }
        let words = mask_words(self.view.last_number(switch));
        let place = &self.view.node_record(switch).multicast_table;
        let table = self.view.claim(&mut self.pool_used, place, MULTICAST_TABLE_LEN * words, |_| {});
        let shift = position_shift(position);
        for (index, mask) in (block * MulticastForwardingBlock::LEN..).zip(entries.masks) {
            let word = &table[index * words + position / POSITIONS_PER_WORD];
            word.store(word.load(Relaxed) & !(0xffff << shift) | u64::from(mask) << shift, Relaxed);
        }
        self.advance_epoch();
    }
}
