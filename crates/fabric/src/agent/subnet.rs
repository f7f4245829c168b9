//! The subnet management agent, and the attributes of nodes and ports (IBA 14.2.5).

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use softib_wire::mad::{BASE_VERSION, Method, Status};
use softib_wire::smp::{
    CLASS_VERSION, Data, GuidBlock, MlnxExtPortInfo, MulticastForwardingBlock, NodeDescription, NodeInfo,
    PortInfo, PortInfoExtended, Smp, SwitchInfo, attribute,
};
use softib_wire::{Guid, Lid, Speed};

use super::m_key::Access;
use super::{is_set, require};
use crate::{Fabric, PKEY_TABLE_LEN, PortId};

/// The bits of a PortInfo modifier by which a manager says that it knows the extended speeds.
const PORT_MODIFIER_FLAGS: u32 = 0xc000_0000;

pub(super) type Answer = Result<Data, Status>;

impl Fabric {
    /// Turns a request that came in by `entry` into its response, all but the method and the route.
    /// Returns whether a response is to be sent.
    pub(crate) fn answer_smp(&mut self, entry: PortId, slid: Lid, smp: &mut Smp, now: Instant) -> bool {
        let Some(access) = self.check_m_key(self.key_holder(entry, smp), slid, smp, now) else {
            return false;
        };
        self.answer_checked_smp(entry, smp, access);
        true
    }

    pub(crate) fn answer_checked_smp(&mut self, entry: PortId, smp: &mut Smp, access: Access) {
        (smp.status, smp.data) = match self.serve_smp(entry, smp, access) {
            Ok(data) => (Status::OK, data),
            // Managers learn from a refused Set what the value still is.
            Err(status) => (
                status,
                self.serve_smp(entry, &Smp { method: Method::GET, ..*smp }, access).unwrap_or([0; _]),
            ),
        };
    }

    /// Each port of an adapter has its own M_Key, which applies even to an SMP that comes in by another port.
    fn key_holder(&self, entry: PortId, smp: &Smp) -> PortId {
        let named = match smp.attribute {
            attribute::PORT_INFO | attribute::MLNX_EXT_PORT_INFO => {
                self.named_port(entry, smp.modifier & !PORT_MODIFIER_FLAGS).unwrap_or(entry)
            }
            _ => entry,
        };
        self.view.end_port(named)
    }

    fn serve_smp(&mut self, entry: PortId, smp: &Smp, access: Access) -> Answer {
        let set =
            is_set((smp.base_version, smp.class_version), CLASS_VERSION, smp.method)?.then_some(&smp.data);
        let modifier = smp.modifier;
        match smp.attribute {
            attribute::NODE_DESCRIPTION if set.is_none() => Ok(self.node_description(entry)),
            attribute::NODE_INFO if set.is_none() => Ok(self.node_info(entry)),
            attribute::SWITCH_INFO => self.switch_info(entry, set),
            attribute::GUID_INFO => self.guid_info(entry, modifier),
            attribute::PORT_INFO => self.serve_port_info(entry, modifier, set, access),
            attribute::PKEY_TABLE => self.pkey_table(entry, modifier, set),
            attribute::SL_TO_VL_TABLE => self.sl_to_vl_table(entry, modifier, set),
            attribute::VL_ARBITRATION_TABLE => self.arbitration_table(entry, modifier, set),
            attribute::LINEAR_FORWARDING_TABLE => self.forwarding_table(entry, modifier, set),
            attribute::MULTICAST_FORWARDING_TABLE => self.multicast_table(entry, modifier, set),
            attribute::PORT_INFO_EXTENDED => self.port_info_extended(entry, modifier, set),
            attribute::MLNX_EXT_PORT_INFO => self.mlnx_ext_port_info(entry, modifier, set),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn node_description(&self, entry: PortId) -> Data {
        let node = self.view.node_of(entry);
        if let Some(description) = self.guests.get(&node).and_then(|guest| guest.description) {
            return description;
        }
        let text = self.view.description(node);
        let mut bytes: Data = [0; _];
        bytes.iter_mut().zip(text).for_each(|(slot, byte)| *slot = byte.load(Relaxed));
        // A long description may have been cut within a character.
        let whole = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        NodeDescription::new(whole).emit()
    }

    fn node_info(&self, entry: PortId) -> Data {
        let node = self.view.node_record(self.view.node_of(entry));
        NodeInfo {
            base_version: BASE_VERSION,
            class_version: CLASS_VERSION,
            node_type: node.node_type.load(Relaxed),
            port_count: node.port_count.load(Relaxed),
            system_guid: Guid(node.system_guid.load(Relaxed)),
            guid: Guid(node.guid.load(Relaxed)),
            port_guid: self.view.gid(self.view.end_port(entry)).guid,
            partition_cap: PKEY_TABLE_LEN,
            device_id: node.device_id.load(Relaxed),
            revision: 0,
            local_port: self.view.number(entry),
            vendor_id: node.vendor_id.load(Relaxed),
        }
        .emit()
    }

    fn switch_info(&mut self, entry: PortId, set: Option<&Data>) -> Answer {
        let node = self.view.node_of(entry);
        let info = self.switch_mut(node).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        let Some(asked) = set.map(SwitchInfo::parse) else { return Ok(info.emit()) };
        // The top of an empty multicast table is the LID before its first.
        let empty = MulticastForwardingBlock::FIRST_LID.0 - 1;
        let tops = (asked.linear_fdb_top, asked.multicast_fdb_top);
        require(tops.0.0 < info.linear_fdb_cap)?;
        require(tops.1 == Lid(0) || (empty..=empty + info.multicast_fdb_cap).contains(&tops.1.0))?;
        let has_moved = tops != (info.linear_fdb_top, info.multicast_fdb_top);
        (info.linear_fdb_top, info.multicast_fdb_top) = tops;
        info.life_time = asked.life_time;
        info.port_state_change &= !asked.port_state_change;
        let data = info.emit();
        if has_moved {
            let record = self.view.node_record(node);
            record.table_top.store(asked.linear_fdb_top.0, Relaxed);
            record.multicast_top.store(asked.multicast_fdb_top.0, Relaxed);
            self.advance_epoch();
        }
        Ok(data)
    }

    /// A port has one GUID, which is read-only, so a Set changes nothing.
    fn guid_info(&self, entry: PortId, block: u32) -> Answer {
        require(block == 0)?;
        let mut block = GuidBlock::default();
        block.guids[0] = self.view.gid(self.view.end_port(entry)).guid;
        Ok(block.emit())
    }

    fn serve_port_info(
        &mut self,
        entry: PortId,
        modifier: u32,
        set: Option<&Data>,
        access: Access,
    ) -> Answer {
        let port = self.named_port(entry, modifier & !PORT_MODIFIER_FLAGS)?;
        if let Some(asked) = set.map(PortInfo::parse) {
            self.set_port_info(port, &asked)?;
        }
        let info = self.port_info(port);
        let m_key = if access == Access::KeyHidden { 0 } else { info.m_key };
        Ok(PortInfo { m_key, local_port: self.view.number(entry), ..info }.emit())
    }

    /// Links make no bit errors and so have no error correction: no mode is supported or can be enabled.
    fn port_info_extended(&self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        self.named_port(entry, modifier)?;
        let info = PortInfoExtended::default();
        require(set.is_none_or(|data| PortInfoExtended::parse(data) == info))?;
        Ok(info.emit())
    }

    fn mlnx_ext_port_info(&mut self, entry: PortId, modifier: u32, set: Option<&Data>) -> Answer {
        let id = self.named_port(entry, modifier)?;
        let port = &mut self.ports[id.index()];
        let bit = |is_set: bool| if is_set { MlnxExtPortInfo::FDR10 } else { 0 };
        let speed_supported = bit(port.cable.is_some_and(|cable| cable.speed >= Speed::Fdr10));
        if let Some(asked) =
            set.map(MlnxExtPortInfo::parse).filter(|asked| asked.state_change_enable & 1 != 0)
        {
            require(asked.speed_enabled & !speed_supported == 0)?;
            port.enables_fdr10 = asked.speed_enabled != 0;
        }
        let info = MlnxExtPortInfo {
            state_change_enable: 0,
            speed_supported,
            speed_enabled: bit(port.enables_fdr10),
            speed_active: bit(port.rate.speed == Speed::Fdr10),
        };
        Ok(info.emit())
    }
}
