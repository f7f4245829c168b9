//! The settings in a port's PortInfo that an operator can choose.
//!
//! One that was given applies to every port. Otherwise a port that is in use keeps its own, and any other
//! gets what is [usual](crate::usual) among ports of its role.

use softib_topo::End;
use softib_wire::Sl;
use softib_wire::smp::PortInfo;

use crate::Config;
use crate::config::Enforcement;
use crate::survey::Survey;

/// The code for VLs 0 to 14, which limits nothing.
const ALL_VLS: u8 = 5;

/// OpenSM gives the ports of one role the same settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// An adapter's or a router's port.
    Adapter,
    SwitchPort0,
    /// A switch's port that leads to an adapter.
    Leaf,
    /// A switch's port that leads to a switch.
    Trunk,
}

impl Role {
    pub const ALL: [Role; 4] = [Role::Adapter, Role::SwitchPort0, Role::Leaf, Role::Trunk];

    pub fn of(survey: &Survey, end: End) -> Self {
        match survey.port(end).peer {
            _ if !survey.node(end.node).is_switch() => Role::Adapter,
            _ if end.port == 0 => Role::SwitchPort0,
            Some(peer) if !survey.node(peer.node).is_switch() => Role::Leaf,
            _ => Role::Trunk,
        }
    }
}

/// Each field is PortInfo's, and counts only on the ports that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortSettings {
    pub subnet_timeout: u8,
    pub sm_sl: Sl,
    pub m_key_protection: u8,
    pub m_key_lease: u16,
    pub hoq_life: u8,
    /// A VL counts as stalled after this many packets in a row have outlived HOQLife.
    pub vl_stall_count: u8,
    /// The link errors, and the buffer overruns, at which a port sends a trap.
    pub error_thresholds: (u8, u8),
    /// A limit on OperationalVLs.
    pub max_operational_vls: u8,
    pub enforcement: Enforcement,
}

impl PortSettings {
    /// OpenSM's defaults.
    pub fn default_for(role: Role) -> Self {
        Self {
            subnet_timeout: 18,
            sm_sl: Sl::ZERO,
            m_key_protection: 0,
            m_key_lease: 0,
            hoq_life: if role == Role::Leaf { 16 } else { 18 },
            vl_stall_count: 7,
            error_thresholds: (8, 8),
            max_operational_vls: ALL_VLS,
            enforcement: if role == Role::Leaf { Enforcement::BOTH } else { Enforcement::OFF },
        }
    }

    /// The settings that a port has now.
    pub fn found(survey: &Survey, end: End) -> Self {
        let port = survey.port(end);
        let info: &PortInfo = &port.info;
        let capable = port.peer.map_or(info.vl_cap, |peer| survey.port(peer).info.vl_cap.min(info.vl_cap));
        let is_limited = (1..capable).contains(&info.operational_vls);
        Self {
            subnet_timeout: info.subnet_timeout,
            sm_sl: info.sm_sl,
            m_key_protection: info.m_key_protect_bits,
            m_key_lease: info.m_key_lease_period,
            hoq_life: info.hoq_life,
            vl_stall_count: info.vl_stall_count,
            error_thresholds: (info.local_phy_errors, info.overrun_errors),
            max_operational_vls: if is_limited { info.operational_vls } else { ALL_VLS },
            enforcement: Enforcement {
                inbound: info.partition_enforcement_inbound,
                outbound: info.partition_enforcement_outbound,
            },
        }
    }

    /// The settings that a port should get.
    pub fn wanted(survey: &Survey, config: &Config, end: End) -> Self {
        let role = Role::of(survey, end);
        let kept = if survey.is_in_use(end) { Self::found(survey, end) } else { survey.usual.settings(role) };
        let hoq_life = if role == Role::Leaf { config.leaf_hoq_life } else { config.hoq_life };
        Self {
            subnet_timeout: config.subnet_timeout.unwrap_or(kept.subnet_timeout),
            m_key_protection: config.m_key_protection.unwrap_or(kept.m_key_protection),
            m_key_lease: config.m_key_lease.unwrap_or(kept.m_key_lease),
            hoq_life: hoq_life.unwrap_or(kept.hoq_life),
            max_operational_vls: config.max_operational_vls.unwrap_or(kept.max_operational_vls),
            enforcement: config.enforcement.unwrap_or(kept.enforcement),
            ..kept
        }
    }
}
