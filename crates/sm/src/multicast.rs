//! One switch's multicast forwarding table: what it should hold, and the blocks that are yet to be loaded.

use std::collections::{BTreeMap, BTreeSet};

use softib_wire::Lid;
use softib_wire::smp::MulticastForwardingBlock as Block;

/// A block's number and position.
pub(crate) type Place = (u16, u8);

#[derive(Clone, Default)]
pub(crate) struct MulticastTable {
    /// The blocks that this manager has taken charge of, in every position.
    blocks: BTreeMap<Place, Block>,
    stale: BTreeSet<Place>,
}

/// A multicast LID's block, and its index there.
fn locate(mlid: Lid) -> Option<(u16, usize)> {
    let offset = usize::from(mlid.0.checked_sub(Block::FIRST_LID.0)?);
    Some(((offset / Block::LEN) as u16, offset % Block::LEN))
}

fn positions(port_count: u8) -> std::ops::RangeInclusive<u8> {
    0..=port_count / Block::PORTS_PER_POSITION as u8
}

impl MulticastTable {
    /// Takes charge of the blocks up to the one with `top`, so that another manager's entries are cleared.
    pub fn claim_up_to(&mut self, top: Lid, port_count: u8) {
        let Some((last, _)) = locate(top) else { return };
        (0..=last).for_each(|block| self.claim(block, port_count));
    }

    fn claim(&mut self, block: u16, port_count: u8) {
        for place in positions(port_count).map(|position| (block, position)) {
            self.blocks.entry(place).or_insert_with(|| {
                self.stale.insert(place);
                Block::default()
            });
        }
    }

    pub fn set(&mut self, mlid: Lid, ports: &[u8], port_count: u8) {
        let Some((block, index)) = locate(mlid) else { return };
        if !ports.is_empty() {
            self.claim(block, port_count);
        }
        for (&place, block) in self.blocks.range_mut((block, 0)..=(block, u8::MAX)) {
            let here = ports.iter().filter(|&&port| port / Block::PORTS_PER_POSITION as u8 == place.1);
            let mask = here.fold(0, |mask, &port| mask | 1 << (port % Block::PORTS_PER_POSITION as u8));
            if std::mem::replace(&mut block.masks[index], mask) != mask {
                self.stale.insert(place);
            }
        }
    }

    pub fn mask(&self, mlid: Lid, position: u8) -> u16 {
        locate(mlid).map_or(0, |(block, index)| self.block((block, position)).masks[index])
    }

    pub fn block(&self, place: Place) -> Block {
        self.blocks.get(&place).copied().unwrap_or_default()
    }

    /// The last LID of the last block that is in use.
    pub fn top(&self) -> Option<Lid> {
        let (&(block, _), _) = self.blocks.last_key_value()?;
        Some(Lid(Block::FIRST_LID.0 + block * Block::LEN as u16 + (Block::LEN as u16 - 1)))
    }

    pub fn stale(&self) -> impl Iterator<Item = Place> {
        self.stale.iter().copied()
    }

    pub fn confirm(&mut self, place: Place) {
        self.stale.remove(&place);
    }
}
