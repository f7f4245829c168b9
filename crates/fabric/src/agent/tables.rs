//! The subnet management attributes that are tables.

use softib_wire::Vl;
use softib_wire::mad::Status;
use softib_wire::smp::{
    Data, LinearForwardingBlock, MulticastForwardingBlock, PkeyBlock, SlToVlTable, VlArbitrationBlock,
    VlWeight,
};

use super::require;
use super::subnet::Answer;
use crate::memory::TABLE_LEN;
use crate::tables::MULTICAST_TABLE_LEN;
use crate::{Fabric, PortId};

/// The entries in each of a port's two arbitration tables.
pub(crate) const ARBITRATION_LEN: usize = 8;

/// The low- and the high-priority table. They are kept and read back; no packet ever waits for its turn.
pub(crate) type ArbitrationTables = [[VlWeight; ARBITRATION_LEN]; 2];

/// Every VL has an equal share, at low priority.
fn default_arbitration() -> ArbitrationTables {
    [1, 0].map(|weight| std::array::from_fn(|vl| VlWeight { vl: Vl::new(vl as u8), weight }))
}

impl Fabric {
    pub(super) fn pkey_table(&mut self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let port = self.table_owner(entry, modifier >> 16)?;
        require(modifier as u16 == 0)?;
        if let Some(asked) = set.map(PkeyBlock::parse) {
            self.set_pkeys(port, &asked);
        }
        Ok(self.view.pkeys(port).emit())
    }

    pub(super) fn sl_to_vl_table(&mut self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let is_switch = self.is_on_switch(entry);
        let all_inputs = !is_switch || modifier & SlToVlTable::ALL_INPUTS != 0;
        let all_outputs = is_switch && modifier & SlToVlTable::ALL_OUTPUTS != 0;
        // Only a Set can name several tables at once.
        require(set.is_some() || !is_switch || !(all_inputs || all_outputs))?;
        let input = (!all_inputs).then_some((modifier >> 8) as u8);
        require(input.is_none_or(|input| input <= self.view.last_number(self.view.node_of(entry))))?;
        let output = self.table_owner(entry, if all_outputs { 0 } else { modifier & 0xff })?;
        match set.map(SlToVlTable::parse) {
            Some(asked) if all_outputs => {
                let outputs = self.view.port_range(self.view.node_of(entry)).map(PortId);
                outputs.for_each(|output| self.set_sl_to_vl(input, output, asked));
            }
            Some(asked) => self.set_sl_to_vl(input, output, asked),
            None => {}
        }
        Ok(self.view.sl_to_vl(input.unwrap_or(0), output).emit())
    }

    pub(super) fn arbitration_table(&mut self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let port = self.table_owner(entry, modifier & 0xffff)?;
        let priority = match (modifier >> 16) as u16 {
            VlArbitrationBlock::LOW => 0,
            VlArbitrationBlock::HIGH => 1,
            _ => return Err(Status::INVALID_VALUE),
        };
        let mut tables = self.arbitration.get(&port).copied().unwrap_or_else(default_arbitration);
        if let Some(asked) = set.map(VlArbitrationBlock::parse) {
            tables[priority].copy_from_slice(&asked.entries[..ARBITRATION_LEN]);
            if tables == default_arbitration() {
                self.arbitration.remove(&port);
            } else {
                self.arbitration.insert(port, tables);
            }
        }
        let mut block = VlArbitrationBlock::default();
        block.entries[..ARBITRATION_LEN].copy_from_slice(&tables[priority]);
        Ok(block.emit())
    }

    pub(super) fn forwarding_table(&self, entry: PortId, block: u32, set: Option<&Data>) -> Answer {
        let table = self.view.table(self.view.node_of(entry)).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        let block = block as usize;
        require(block < TABLE_LEN / LinearForwardingBlock::LEN)?;
        let before = table.block(block);
        let after = set.map_or(before, LinearForwardingBlock::parse);
        if after != before {
            table.set_block(block, &after);
            self.advance_epoch();
        }
        Ok(after.emit())
    }

    pub(super) fn multicast_table(&mut self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        if !self.is_on_switch(entry) {
            return Err(Status::UNSUPPORTED_ATTRIBUTE);
        }
        let switch = self.view.node_of(entry);
        let (block, position) = MulticastForwardingBlock::place(modifier);
        let (block, position) = (usize::from(block), usize::from(position));
        let first_port = position * MulticastForwardingBlock::PORTS_PER_POSITION;
        let ports = (usize::from(self.view.last_number(switch)) + 1).saturating_sub(first_port);
        require(block < MULTICAST_TABLE_LEN / MulticastForwardingBlock::LEN && ports > 0)?;
        if let Some(asked) = set.map(MulticastForwardingBlock::parse) {
            let existing = u16::MAX >> MulticastForwardingBlock::PORTS_PER_POSITION.saturating_sub(ports);
            let entries = MulticastForwardingBlock { masks: asked.masks.map(|mask| mask & existing) };
            self.set_multicast_block(switch, block, position, &entries);
        }
        Ok(self.view.multicast_block(switch, block, position).emit())
    }

    /// The port whose table an SMP names. An adapter ignores the number, and takes the port that the SMP reached.
    fn table_owner(&self, entry: PortId, number: u32) -> Result<PortId, Status> {
        if self.is_on_switch(entry) { self.named_port(entry, number) } else { Ok(entry) }
    }
}
