//! The subnet management agent of every node. A request that it refuses changes nothing.
//!
//! Each attribute has one function, which applies the data of a Set, if any, and returns the value.

use std::sync::atomic::Ordering::Relaxed;

use softib_wire::mad::{BASE_VERSION, Method, Status};
use softib_wire::smp::{
    CLASS_VERSION, Data, LinearForwardingBlock, MlnxExtPortInfo, NodeDescription, NodeInfo, PkeyBlock,
    PortInfo, Smp, SwitchInfo, attribute,
};
use softib_wire::{Pkey, Speed};

use crate::memory::TABLE_LEN;
use crate::port::require;
use crate::{Fabric, PKEY_TABLE_LEN, PortId};

/// The bits of a PortInfo modifier by which a manager says that it knows the extended speeds.
const PORT_MODIFIER_FLAGS: u32 = 0xc000_0000;

type Answer = Result<Data, Status>;

impl Fabric {
    /// Turns a request that came in by `entry` into its response, all but the method and the route.
    pub(crate) fn answer(&mut self, entry: PortId, smp: &mut Smp) {
        match self.serve(entry, smp) {
            Ok(data) => (smp.status, smp.data) = (Status::OK, data),
            Err(status) => {
                smp.status = status;
                // Managers learn from a refused Set what the value still is.
                smp.data = self.serve(entry, &Smp { method: Method::GET, ..*smp }).unwrap_or([0; _]);
            }
        }
    }

    fn serve(&mut self, entry: PortId, smp: &Smp) -> Answer {
        if (smp.base_version, smp.class_version) != (BASE_VERSION, CLASS_VERSION) {
            return Err(Status::BAD_VERSION);
        }
        let set = match smp.method {
            Method::GET => None,
            Method::SET => Some(&smp.data),
            _ => return Err(Status::UNSUPPORTED_METHOD),
        };
        match smp.attribute {
            attribute::NODE_DESCRIPTION if set.is_none() => Ok(self.node_description(entry)),
            attribute::NODE_INFO if set.is_none() => Ok(self.node_info(entry)),
            attribute::SWITCH_INFO => self.switch_info(entry, set),
            attribute::PORT_INFO => self.port_info(entry, smp.modifier, set),
            attribute::PKEY_TABLE => self.pkey_table(entry, smp.modifier, set),
            attribute::LINEAR_FORWARDING_TABLE => self.forwarding_table(entry, smp.modifier, set),
            attribute::MLNX_EXT_PORT_INFO => self.mlnx_ext_port_info(entry, smp.modifier, set),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn node_description(&self, entry: PortId) -> Data {
        NodeDescription::new(&self.view.node(self.view.node_of(entry)).description).emit()
    }

    fn node_info(&self, entry: PortId) -> Data {
        let port = self.view.port(entry);
        let node = self.view.node(port.node);
        NodeInfo {
            base_version: BASE_VERSION,
            class_version: CLASS_VERSION,
            node_type: self.view.node_record(port.node).node_type.load(Relaxed),
            port_count: node.port_count,
            system_guid: node.system_guid,
            guid: node.guid,
            port_guid: self.view.port(self.view.end_port(entry)).guid,
            partition_cap: PKEY_TABLE_LEN,
            device_id: node.device_id,
            revision: 0,
            local_port: port.number,
            vendor_id: node.vendor_id,
        }
        .emit()
    }

    fn switch_info(&mut self, entry: PortId, set: Option<&Data>) -> Answer {
        let node = self.view.node_of(entry);
        let info = self.switch_info.get_mut(&node).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        if let Some(asked) = set.map(SwitchInfo::parse) {
            require(asked.linear_fdb_top.0 < info.linear_fdb_cap)?;
            info.linear_fdb_top = asked.linear_fdb_top;
            info.life_time = asked.life_time;
            info.port_state_change &= !asked.port_state_change;
        }
        let info = *info;
        if self.view.node_record(node).table_top.swap(info.linear_fdb_top.0, Relaxed) != info.linear_fdb_top.0
        {
            self.advance_epoch();
        }
        Ok(info.emit())
    }

    fn port_info(&mut self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let port = self.named_port(entry, modifier & !PORT_MODIFIER_FLAGS)?;
        if let Some(asked) = set.map(PortInfo::parse) {
            self.set_port_info(port, &asked)?;
        }
        Ok(PortInfo { local_port: self.view.number(entry), ..self.port_info[port.index()] }.emit())
    }

    fn mlnx_ext_port_info(&self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let is_fdr10 = self.view.port(self.named_port(entry, modifier)?).rate.speed == Speed::Fdr10;
        let speed = if is_fdr10 { MlnxExtPortInfo::FDR10 } else { 0 };
        // A link runs only at its cable's rate, so FDR10 can be turned neither on nor off.
        require(set.is_none_or(|data| MlnxExtPortInfo::parse(data).speed_enabled == speed))?;
        let info = MlnxExtPortInfo {
            state_change_enable: 0,
            speed_supported: speed,
            speed_enabled: speed,
            speed_active: speed,
        };
        Ok(info.emit())
    }

    fn pkey_table(&self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let (number, block) = (modifier >> 16, usize::from(modifier as u16));
        // An adapter ignores the port's number, and a switch has a table on port 0 alone.
        require(number == 0 || !self.view.is_switch(self.view.node_of(entry)))?;
        let table = &self.view.port_record(self.view.end_port(entry)).pkeys;
        let slots = table.chunks_exact(PkeyBlock::LEN).nth(block).ok_or(Status::INVALID_VALUE)?;
        let before = PkeyBlock { keys: std::array::from_fn(|index| Pkey(slots[index].load(Relaxed))) };
        let after = set.map_or(before, PkeyBlock::parse);
        if after != before {
            slots.iter().zip(after.keys).for_each(|(slot, key)| slot.store(key.0, Relaxed));
            self.advance_epoch();
        }
        Ok(after.emit())
    }

    fn forwarding_table(&self, entry: PortId, block: u32, set: Option<&Data>) -> Answer {
        let table = self.view.table(self.view.node_of(entry)).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        require((block as usize) < TABLE_LEN / LinearForwardingBlock::LEN)?;
        let first = block as usize * LinearForwardingBlock::LEN;
        let before = LinearForwardingBlock { ports: std::array::from_fn(|index| table.get(first + index)) };
        let after = set.map_or(before, LinearForwardingBlock::parse);
        if after != before {
            (first..).zip(after.ports).for_each(|(lid, port)| table.set(lid, port));
            self.advance_epoch();
        }
        Ok(after.emit())
    }

    /// The port that a modifier names. On an adapter, 0 is the port by which the request came in.
    fn named_port(&self, entry: PortId, number: u32) -> Result<PortId, Status> {
        let port = match u8::try_from(number) {
            Ok(0) => Some(self.view.end_port(entry)),
            Ok(number) => self.view.port_id(self.view.node_of(entry), number),
            Err(_) => None,
        };
        port.ok_or(Status::INVALID_VALUE)
    }
}
