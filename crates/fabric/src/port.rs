//! A port's life: its PortInfo at power-on, and what a Set may change (IBA 14.2.5.6).

use softib_topo::{Node, NodeKind};
use softib_wire::mad::Status;
use softib_wire::smp::{PortInfo, capability};
use softib_wire::{Gid, Lid, Mtu, PhysicalState, PortState, Rate, Speed, Width};

use crate::{Fabric, PortId};

/// What hardware reports for a port that has no link.
const IDLE_RATE: Rate = Rate { width: Width::X4, speed: Speed::Sdr };
/// The code for eight data VLs.
const VL_CAP: u8 = 4;
/// An agent answers within 4.096 us times two to this power.
const RESPONSE_TIME: u8 = 16;
const NO_CHANGE: u8 = 0;

/// A cable's rate. A switch's port 0 takes that of its fastest cable.
pub(crate) fn rate(node: &Node, number: u8) -> Rate {
    let rate = match number {
        0 => node.links().map(|(_, link)| link.rate).max_by_key(|rate| rate.nominal_mbps()),
        _ => node.ports[usize::from(number)].link.map(|link| link.rate),
    };
    rate.unwrap_or(IDLE_RATE)
}

pub(crate) fn power_on(node: &Node, number: u8) -> PortInfo {
    let source = &node.ports[usize::from(number)];
    let is_up = number == 0 || source.link.is_some();
    let mut info = PortInfo {
        link_down_default_state: PhysicalState::Polling as u8,
        mtu_cap: Mtu::B4096 as u8,
        neighbor_mtu: Mtu::B4096 as u8,
        vl_cap: VL_CAP,
        operational_vls: VL_CAP,
        ..PortInfo::default()
    };
    info.set_rate(rate(node, number));
    show_link(&mut info, is_up);
    if number == 0 || node.kind == NodeKind::Adapter {
        info.gid_prefix = Gid::DEFAULT_PREFIX;
        info.guid_cap = 1;
        info.response_time = RESPONSE_TIME;
        info.capability_mask = capability::SYSTEM_IMAGE_GUID;
        node.links().for_each(|(_, link)| info.advertise(link.rate));
        if is_up {
            info.lid = source.lid.filter(|lid| lid.is_unicast()).unwrap_or_default();
            info.lmc = if source.lmc <= Lid::MAX_LMC { source.lmc } else { 0 };
        }
    }
    info
}

fn show_link(info: &mut PortInfo, is_up: bool) {
    info.state = if is_up { PortState::Init } else { PortState::Down } as u8;
    if !is_disabled(info) {
        info.physical_state = if is_up { PhysicalState::LinkUp } else { PhysicalState::Polling } as u8;
    }
}

fn is_disabled(info: &PortInfo) -> bool {
    info.physical_state == PhysicalState::Disabled as u8
}

impl Fabric {
    /// Applies the whole of a Set, or none of it.
    pub(crate) fn set_port_info(&mut self, id: PortId, asked: &PortInfo) -> Result<(), Status> {
        let mut info = self.port_info[id.index()];
        set_link_options(&mut info, asked)?;
        if self.view.is_end_port(id) {
            set_addresses(&mut info, asked)?;
        }
        // A switch's port 0 has no physical layer to command.
        require(self.view.number(id) != 0 || asked.physical_state == NO_CHANGE)?;
        let goes_down = set_states(&mut info, asked)?;
        self.port_info[id.index()] = info;
        if goes_down {
            self.retrain(id);
        } else {
            self.publish(id);
        }
        Ok(())
    }

    /// Takes a link down. It comes back in Init at once, unless one of its ends is disabled.
    fn retrain(&mut self, id: PortId) {
        let peer = self.view.peer(id);
        let ends = || [Some(id), peer].into_iter().flatten();
        let is_enabled = ends().all(|end| !is_disabled(&self.port_info[end.index()]));
        let is_up = is_enabled && (peer.is_some() || self.view.number(id) == 0);
        for end in ends() {
            let was_up = self.view.state(end) != PortState::Down;
            show_link(&mut self.port_info[end.index()], is_up);
            if let Some(switch) = self.switch_info.get_mut(&self.view.node_of(end)) {
                switch.port_state_change |= was_up || is_up;
            }
            self.publish(end);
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
    // M_Keys are not checked, and accepting one would promise protection.
    require(asked.m_key == 0)?;
    *info = PortInfo {
        gid_prefix: asked.gid_prefix,
        lid: asked.lid,
        lmc: asked.lmc,
        sm_lid: asked.sm_lid,
        sm_sl: asked.sm_sl,
        subnet_timeout: asked.subnet_timeout,
        m_key_lease_period: asked.m_key_lease_period,
        m_key_protect_bits: asked.m_key_protect_bits,
        ..*info
    };
    Ok(())
}

fn set_link_options(info: &mut PortInfo, asked: &PortInfo) -> Result<(), Status> {
    // A link runs only at its cable's rate, so that rate must stay enabled.
    let enable = |enabled: &mut u8, asked: u8, all: u8, supported: u8, active: u8| {
        if asked != NO_CHANGE {
            *enabled = if asked == all { supported } else { asked };
        }
        require(*enabled & !supported == 0 && *enabled & active == active)
    };
    let now = *info;
    enable(&mut info.width_enabled, asked.width_enabled, 0xff, now.width_supported, now.width_active)?;
    enable(&mut info.speed_enabled, asked.speed_enabled, 0xf, now.speed_supported, now.speed_active)?;
    let (supported, active) = (now.speed_ext_supported, now.speed_ext_active);
    if supported != 0 {
        enable(&mut info.speed_ext_enabled, asked.speed_ext_enabled, 0x1f, supported, active)?;
    }
    let (supported, active) = (now.speed_ext2_supported, now.speed_ext2_active);
    if supported != 0 {
        enable(&mut info.speed_ext2_enabled, asked.speed_ext2_enabled, 0x7, supported, active)?;
    }
    require([NO_CHANGE, now.link_down_default_state].contains(&asked.link_down_default_state))?;
    require((Mtu::B256 as u8..=now.mtu_cap).contains(&asked.neighbor_mtu))?;
    require(asked.operational_vls <= now.vl_cap)?;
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

pub(crate) fn require(is_valid: bool) -> Result<(), Status> {
    if is_valid { Ok(()) } else { Err(Status::INVALID_VALUE) }
}
