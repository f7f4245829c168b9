//! The congestion control agent (IBA annex A10).
//!
//! Settings are kept and read back. Packets never queue, so none is marked and the logs stay empty.

use std::time::Instant;

use softib_wire::congestion::{
    AdapterLog, AdapterSetting, CLASS_VERSION, CongestionInfo, CongestionMad, ControlTableBlock, Data,
    KeyInfo, SwitchLog, SwitchPortBlock, SwitchPortSetting, SwitchSetting, Timestamp, attribute,
};
use softib_wire::mad::{AttributeId, Mad, Method, Status};

use super::{class_port_info, is_set, require};
use crate::timers::Timer;
use crate::{Fabric, PortId};

const CONTROL_TABLE_BLOCKS: usize = 4;
const NANOSECONDS_PER_TICK: u128 = 1024;

/// The congestion settings of an adapter's port, or of a switch.
#[derive(Default)]
pub(crate) struct CongestionSettings {
    key: KeyInfo,
    switch: SwitchSetting,
    /// By port number. Empty until any has been set.
    switch_ports: Vec<SwitchPortSetting>,
    adapter: AdapterSetting,
    table_limit: u16,
    /// Up to the last block that has been set.
    table: Vec<[u16; ControlTableBlock::LEN]>,
}

type Answer = Result<Data, Status>;

impl Fabric {
    /// Turns a request into its response, except for the method. Returns whether a response is to be sent.
    pub(crate) fn answer_congestion(&mut self, port: PortId, mad: &mut Mad, now: Instant) -> bool {
        let request = CongestionMad::parse(mad);
        if !self.check_cc_key(port, &request, now) {
            return false;
        }
        let ticks = now.saturating_duration_since(self.powered_on).as_nanos() / NANOSECONDS_PER_TICK;
        let timestamp = ticks as u32;
        let (status, data) = match self.serve_congestion(port, &request, timestamp) {
            Ok(data) => (Status::OK, data),
            Err(status) => (status, [0; _]),
        };
        let log = match (request.attribute, status, self.is_on_switch(port)) {
            (attribute::LOG, Status::OK, true) => {
                SwitchLog { log_type: SwitchLog::TYPE, event_count: 0, timestamp }.emit()
            }
            (attribute::LOG, Status::OK, false) => {
                AdapterLog { log_type: AdapterLog::TYPE, event_count: 0, timestamp }.emit()
            }
            _ => [0; _],
        };
        CongestionMad { status, log, data, ..request }.write(mad);
        true
    }

    pub(crate) fn end_cc_key_lease(&mut self, port: PortId) {
        self.congestion.entry(port).and_modify(|settings| settings.key.protect = false);
    }

    fn check_cc_key(&mut self, port: PortId, request: &CongestionMad, now: Instant) -> bool {
        let Some(CongestionSettings { key, .. }) = self.congestion.get_mut(&port) else { return true };
        if key.cc_key == 0 || key.cc_key == request.cc_key {
            self.timers.stop(port, Timer::CcKeyLease);
            return true;
        }
        let is_allowed = request.method == Method::GET && !key.protect;
        if !is_allowed {
            key.violations = key.violations.saturating_add(1);
            self.timers.start_lease(port, Timer::CcKeyLease, key.lease_period, now);
        }
        is_allowed
    }

    fn serve_congestion(&mut self, port: PortId, request: &CongestionMad, timestamp: u32) -> Answer {
        let is_set = is_set((request.base_version, request.class_version), CLASS_VERSION, request.method)?;
        let (set, block) = (is_set.then_some(&request.data), request.modifier as usize);
        let (is_switch, last_port) =
            (self.is_on_switch(port), self.view.last_number(self.view.node_of(port)));
        let mut defaults = CongestionSettings::default();
        let settings = match is_set {
            true => self.congestion.entry(port).or_default(),
            false => self.congestion.get_mut(&port).unwrap_or(&mut defaults),
        };
        match request.attribute {
            AttributeId::CLASS_PORT_INFO if !is_set => Ok(class_port_info(CLASS_VERSION, 0, 0)),
            attribute::INFO if !is_set => {
                let control_table_cap = if is_switch { 0 } else { CONTROL_TABLE_BLOCKS as u8 };
                Ok(CongestionInfo { has_credit_starvation: is_switch, control_table_cap }.emit())
            }
            attribute::LOG if !is_set => Ok([0; _]),
            attribute::TIMESTAMP if !is_set => Ok(Timestamp { ticks: timestamp }.emit()),
            attribute::KEY_INFO => {
                settings.key = set.map_or(settings.key, KeyInfo::parse);
                Ok(settings.key.emit())
            }
            attribute::SWITCH_SETTING if is_switch => Ok(settings.switch_setting(set)),
            attribute::SWITCH_PORT_SETTING if is_switch => settings.switch_ports(last_port, block, set),
            attribute::ADAPTER_SETTING if !is_switch => Ok(settings.adapter_setting(set)),
            attribute::CONTROL_TABLE if !is_switch => settings.control_table(block, set),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }
}

/// A Set changes only the parts that it marks as valid.
impl CongestionSettings {
    fn switch_setting(&mut self, set: Option<&Data>) -> Data {
        if let Some(asked) = set.map(SwitchSetting::parse) {
            let from = |bit| if asked.control_map & bit != 0 { &asked } else { &self.switch };
            self.switch = SwitchSetting {
                control_map: asked.control_map,
                victim_mask: from(SwitchSetting::VICTIM_MASK).victim_mask,
                credit_mask: from(SwitchSetting::CREDIT_MASK).credit_mask,
                threshold: from(SwitchSetting::THRESHOLD).threshold,
                packet_size: from(SwitchSetting::THRESHOLD).packet_size,
                starvation_threshold: from(SwitchSetting::STARVATION).starvation_threshold,
                starvation_return_delay: from(SwitchSetting::STARVATION).starvation_return_delay,
                marking_rate: from(SwitchSetting::MARKING_RATE).marking_rate,
            };
        }
        self.switch.emit()
    }

    fn switch_ports(&mut self, last_port: u8, block: usize, set: Option<&Data>) -> Answer {
        let port_count = usize::from(last_port) + 1;
        require(block < port_count.div_ceil(SwitchPortBlock::LEN))?;
        let first = block * SwitchPortBlock::LEN;
        if let Some(asked) = set.map(SwitchPortBlock::parse) {
            self.switch_ports.resize(port_count, SwitchPortSetting::default());
            let pairs = self.switch_ports[first..].iter_mut().zip(asked.ports);
            pairs.filter(|(_, asked)| asked.is_valid).for_each(|(own, asked)| *own = asked);
        }
        let ports =
            std::array::from_fn(|index| self.switch_ports.get(first + index).copied().unwrap_or_default());
        Ok(SwitchPortBlock { ports }.emit())
    }

    fn adapter_setting(&mut self, set: Option<&Data>) -> Data {
        if let Some(asked) = set.map(AdapterSetting::parse) {
            let from = |sl: usize| if asked.control_map >> sl & 1 != 0 { &asked } else { &self.adapter };
            self.adapter = AdapterSetting { sls: std::array::from_fn(|sl| from(sl).sls[sl]), ..asked };
        }
        self.adapter.emit()
    }

    fn control_table(&mut self, block: usize, set: Option<&Data>) -> Answer {
        require(block < CONTROL_TABLE_BLOCKS)?;
        if let Some(asked) = set.map(ControlTableBlock::parse) {
            require(usize::from(asked.limit) < CONTROL_TABLE_BLOCKS * ControlTableBlock::LEN)?;
            self.table.resize(self.table.len().max(block + 1), [0; _]);
            (self.table_limit, self.table[block]) = (asked.limit, asked.entries);
        }
        let entries = self.table.get(block).copied().unwrap_or([0; _]);
        Ok(ControlTableBlock { limit: self.table_limit, entries }.emit())
    }
}
