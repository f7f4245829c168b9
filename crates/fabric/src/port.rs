//! A port's PortInfo: its value at power-on, and what a Set may change (IBA 14.2.5.6).

use std::sync::atomic::Ordering::Relaxed;

use softib_topo::{Node, NodeKind};
use softib_wire::mad::Status;
use softib_wire::smp::{PortInfo, capability, capability2};
use softib_wire::{Gid, Lid, Mtu, PhysicalState, PortState, Rate, Speed, Width};

use crate::agent::{ARBITRATION_LEN, RESPONSE_TIME, require};
use crate::link::supported_widths;
use crate::{Fabric, GID_TABLE_LEN, PortId, Violation};

/// What hardware reports for a port that has no link.
const IDLE_RATE: Rate = Rate { width: Width::X4, speed: Speed::Sdr };
/// The code for eight data VLs.
const VL_CAP: u8 = 4;
const NO_CHANGE: u8 = 0;
/// The value of `speed_ext_enabled` that turns every extended speed off.
const NO_EXTENDED_SPEEDS: u8 = 30;

pub(crate) struct Port {
    pub info: PortInfo,
    /// The best rate of the port's cable. A switch's port 0 takes the rate of the switch's fastest cable.
    pub cable: Option<Rate>,
    /// The rate to which its link last trained.
    pub rate: Rate,
    pub enables_fdr10: bool,
    /// A guest holds the adapter, and its driver has not opened the port.
    pub is_closed: bool,
}

impl Port {
    /// Each of a node's ports, as it is at power-on.
    pub fn power_on(node: &Node) -> impl Iterator<Item = Port> {
        let first = usize::from(node.kind == NodeKind::Adapter);
        node.ports.iter().enumerate().skip(first).map(|(number, source)| {
            let cable = match number {
                0 => node.links().map(|(_, link)| link.rate).max_by_key(|rate| rate.nominal_mbps()),
                _ => source.link.map(|link| link.rate),
            };
            let (rate, is_up) = (cable.unwrap_or(IDLE_RATE), number == 0 || cable.is_some());
            let mut info = link_defaults(rate);
            if number == 0 || node.kind == NodeKind::Adapter {
                add_capabilities(&mut info, node);
                if is_up {
                    info.lid = source.lid.filter(|lid| lid.is_unicast()).unwrap_or_default();
                    info.lmc = if source.lmc <= Lid::MAX_LMC { source.lmc } else { 0 };
                }
            }
            let mut port =
                Port { info, cable, rate, enables_fdr10: rate.speed >= Speed::Fdr10, is_closed: false };
            port.show_link(is_up.then_some(rate));
            port
        })
    }

    pub fn is_sm(&self) -> bool {
        self.info.capability_mask & capability::IS_SM != 0
    }
}

fn link_defaults(rate: Rate) -> PortInfo {
    let mut info = PortInfo {
        link_down_default_state: PhysicalState::Polling as u8,
        mtu_cap: Mtu::B4096 as u8,
        neighbor_mtu: Mtu::B4096 as u8,
        vl_cap: VL_CAP,
        operational_vls: VL_CAP,
        vl_arbitration_high_cap: ARBITRATION_LEN as u8,
        vl_arbitration_low_cap: ARBITRATION_LEN as u8,
        ..PortInfo::default()
    };
    info.set_rate(rate);
    info.width_supported = supported_widths(rate);
    info.width_enabled = info.width_supported;
    info
}

fn add_capabilities(info: &mut PortInfo, node: &Node) {
    info.gid_prefix = Gid::DEFAULT_PREFIX;
    info.guid_cap = if node.kind == NodeKind::Adapter { GID_TABLE_LEN } else { 1 };
    info.response_time = RESPONSE_TIME;
    info.capability_mask = capability::TRAPS
        | capability::SL_MAPPING
        | capability::SYSTEM_IMAGE_GUID
        | capability::MASK2
        | capability::DIRECTED_ROUTE_NOTICE
        | capability::CAPABILITY_MASK_NOTICE
        | match node.kind {
            NodeKind::Adapter => capability::CLIENT_REREGISTRATION,
            NodeKind::Switch => capability::MULTICAST_FDB_TOP,
        };
    info.capability_mask2 = capability2::PORT_INFO_EXTENDED;
    for (_, link) in node.links() {
        info.advertise(link.rate);
        if supported_widths(link.rate) & Width::X2.bit() != 0 {
            info.capability_mask2 |= capability2::WIDTH_2X;
        }
    }
}

impl Fabric {
    /// The best rate that a port supports. Faults and settings may hold its link below that.
    pub fn best_rate(&self, id: PortId) -> Rate {
        self.ports[id.index()].cable.unwrap_or(IDLE_RATE)
    }

    pub fn port_info(&self, id: PortId) -> PortInfo {
        let count = |violation| self.view.violations(id, violation).try_into().unwrap_or(u16::MAX);
        PortInfo {
            pkey_violations: count(Violation::Pkey),
            qkey_violations: count(Violation::Qkey),
            ..self.ports[id.index()].info
        }
    }

    /// Applies the whole of a Set, or none of it.
    pub(crate) fn set_port_info(&mut self, id: PortId, asked: &PortInfo) -> Result<(), Status> {
        let mut info = self.ports[id.index()].info;
        set_rates(&mut info, asked)?;
        set_link_options(&mut info, asked)?;
        let is_end_port = self.view.is_end_port(id);
        if is_end_port {
            set_addresses(&mut info, asked)?;
        } else {
            info.partition_enforcement_inbound = asked.partition_enforcement_inbound;
            info.partition_enforcement_outbound = asked.partition_enforcement_outbound;
        }
        // A switch's port 0 has no physical layer to command.
        require(self.view.number(id) != 0 || asked.physical_state == NO_CHANGE)?;
        let goes_down = set_states(&mut info, asked)?;
        self.ports[id.index()].info = info;
        if goes_down {
            self.retrain(id);
        } else {
            self.publish(id);
        }
        if is_end_port {
            self.apply_actions(id, asked);
        }
        Ok(())
    }

    /// Acts on the fields of a Set that ask for an action, and are not stored.
    fn apply_actions(&mut self, id: PortId, asked: &PortInfo) {
        let record = self.view.port_record(id);
        let violations = &self.view.memory.tallies.ports[id.index()].violations;
        for (count, asked) in violations.iter().zip([asked.pkey_violations, asked.qkey_violations]) {
            if asked == 0 {
                count.store(0, Relaxed);
            }
        }
        if asked.client_reregister {
            record.reregistrations.fetch_add(1, Relaxed);
            self.announce_port_change(id);
        }
    }
}

/// Returns whether the Set takes the link down.
fn set_states(info: &mut PortInfo, asked: &PortInfo) -> Result<bool, Status> {
    use PortState::{Active, Armed, Down, Init};
    let mut goes_down = asked.physical_state != NO_CHANGE;
    if goes_down {
        let physical = PhysicalState::from_code(asked.physical_state);
        require(matches!(physical, Some(PhysicalState::Polling | PhysicalState::Disabled)))?;
        info.physical_state = asked.physical_state;
    }
    match (PortState::from_code(info.state), PortState::from_code(asked.state)) {
        (_, Some(Down)) => goes_down = true,
        (Some(Init), Some(Armed)) | (Some(Armed), Some(Active)) if !goes_down => info.state = asked.state,
        _ => require(asked.state == NO_CHANGE)?,
    }
    Ok(goes_down)
}

fn set_addresses(info: &mut PortInfo, asked: &PortInfo) -> Result<(), Status> {
    require(asked.lid.is_unicast() || asked.lid == info.lid)?;
    require(asked.sm_lid.is_unicast() || asked.sm_lid == info.sm_lid)?;
    *info = PortInfo {
        gid_prefix: asked.gid_prefix,
        lid: asked.lid,
        lmc: asked.lmc,
        sm_lid: asked.sm_lid,
        sm_sl: asked.sm_sl,
        subnet_timeout: asked.subnet_timeout,
        m_key: asked.m_key,
        m_key_lease_period: asked.m_key_lease_period,
        m_key_protect_bits: asked.m_key_protect_bits,
        // Managers write back what they read, which must not undo later counts.
        m_key_violations: if asked.m_key_violations == 0 { 0 } else { info.m_key_violations },
        ..*info
    };
    Ok(())
}

fn set_rates(info: &mut PortInfo, asked: &PortInfo) -> Result<(), Status> {
    let enable = |enabled: &mut u8, asked: u8, all: u8, supported: u8| {
        if asked != NO_CHANGE && supported != 0 {
            *enabled = if asked == all { supported } else { asked };
        }
        require(*enabled & !supported == 0)
    };
    enable(&mut info.width_enabled, asked.width_enabled, 0xff, info.width_supported)?;
    enable(&mut info.speed_enabled, asked.speed_enabled, 0xf, info.speed_supported)?;
    match asked.speed_ext_enabled {
        NO_EXTENDED_SPEEDS => info.speed_ext_enabled = 0,
        speeds => enable(&mut info.speed_ext_enabled, speeds, 0x1f, info.speed_ext_supported)?,
    }
    enable(&mut info.speed_ext2_enabled, asked.speed_ext2_enabled, 0x7, info.speed_ext2_supported)
}

fn set_link_options(info: &mut PortInfo, asked: &PortInfo) -> Result<(), Status> {
    require([NO_CHANGE, info.link_down_default_state].contains(&asked.link_down_default_state))?;
    require((Mtu::B256 as u8..=info.mtu_cap).contains(&asked.neighbor_mtu))?;
    require(asked.operational_vls <= info.vl_cap)?;
    if asked.operational_vls != NO_CHANGE {
        info.operational_vls = asked.operational_vls;
    }
    *info = PortInfo {
        neighbor_mtu: asked.neighbor_mtu,
        vl_high_limit: asked.vl_high_limit,
        vl_stall_count: asked.vl_stall_count,
        hoq_life: asked.hoq_life,
        local_phy_errors: asked.local_phy_errors,
        overrun_errors: asked.overrun_errors,
        ..*info
    };
    Ok(())
}
