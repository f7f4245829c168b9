//! What the subnet should become, and the Sets that take it there.

use softib_route::{Engine, Tables};
use softib_topo::{End, Topology};
use softib_wire::smp::{Data, LinearForwardingBlock, PkeyBlock, PortInfo, SwitchInfo};
use softib_wire::{Gid, Lid, PortState};

use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Error, lids};

/// These times are powers of two, times 4.096 us: 18 is about a second.
const SUBNET_TIMEOUT: u8 = 18;
const SWITCH_LIFE_TIME: u8 = 18;
const HOQ_LIFE: u8 = 18;

pub(crate) struct Plan {
    /// The cabling that was found, with the LIDs to assign.
    pub topology: Topology,
    pub tables: Tables,
    pub sm_lid: Lid,
}

impl Plan {
    pub fn new(survey: &Survey, engine: Engine) -> Result<Self, Error> {
        let addresses = lids::assign(survey)?;
        let topology = survey.topology(|end| addresses.get(&end).copied())?;
        let sm_lid = survey.end_ports().next().map_or(Lid(0), |own| addresses[&own].0);
        Ok(Self { tables: engine.route(&topology)?, topology, sm_lid })
    }

    pub fn port_requests(&self, survey: &Survey) -> impl Iterator<Item = Request> {
        let differs =
            survey.ports().filter(|&(end, port)| self.port_info(survey, end) != port.info.unchanged());
        differs.map(|(end, _)| Request { end, task: Task::SetPortInfo })
    }

    /// Every block is sent, since a switch may hold another manager's entries.
    pub fn table_requests(&self, survey: &Survey) -> impl Iterator<Item = Request> {
        let blocks = 0..=self.tables.top().0 / LinearForwardingBlock::LEN as u16;
        let tasks = blocks.map(Task::SetTableBlock).chain([Task::SetTableTop]);
        survey.switches().flat_map(move |end| tasks.clone().map(move |task| Request { end, task }))
    }

    pub fn pkey_requests(survey: &Survey) -> impl Iterator<Item = Request> {
        survey.end_ports().flat_map(|end| {
            let blocks = survey.node(end.node).info.partition_cap.div_ceil(PkeyBlock::LEN as u16);
            (0..blocks).map(move |block| Request { end, task: Task::SetPkeyBlock(block) })
        })
    }

    pub fn state_requests(survey: &Survey, state: PortState) -> impl Iterator<Item = Request> {
        // A switch's base port 0 has no state to set.
        let behind = survey.ports().filter(move |(end, port)| {
            let is_enhanced_port0 = end.port == 0 && survey.node(end.node).switch_info.enhanced_port0;
            (port.peer.is_some() || is_enhanced_port0) && port.info.state < state as u8
        });
        behind.map(move |(end, _)| Request { end, task: Task::SetState(state) })
    }

    /// The data of a Set, or `None` for a Get.
    pub fn data(&self, survey: &Survey, Request { end, task }: Request) -> Option<Data> {
        Some(match task {
            Task::SetPortInfo => self.port_info(survey, end).emit(),
            Task::SetState(state) => PortInfo { state: state as u8, ..self.port_info(survey, end) }.emit(),
            Task::SetTableBlock(block) => {
                let entries =
                    self.tables.of(end.node).chunks(LinearForwardingBlock::LEN).nth(block.into())?;
                let mut ports = [LinearForwardingBlock::NO_PORT; LinearForwardingBlock::LEN];
                ports[..entries.len()].copy_from_slice(entries);
                LinearForwardingBlock { ports }.emit()
            }
            Task::SetTableTop => {
                let found = survey.node(end.node).switch_info;
                SwitchInfo { linear_fdb_top: self.tables.top(), life_time: SWITCH_LIFE_TIME, ..found }.emit()
            }
            Task::SetPkeyBlock(0) => PkeyBlock::default_partition().emit(),
            Task::SetPkeyBlock(_) => PkeyBlock::default().emit(),
            _ => return None,
        })
    }

    fn port_info(&self, survey: &Survey, end: End) -> PortInfo {
        let (found, planned) = (survey.port(end), &self.topology.node(end.node).ports[usize::from(end.port)]);
        let mut info = found.info.unchanged();
        if let Some(lid) = planned.lid {
            info = PortInfo {
                lid,
                lmc: planned.lmc,
                sm_lid: self.sm_lid,
                sm_sl: 0,
                gid_prefix: Gid::DEFAULT_PREFIX,
                subnet_timeout: SUBNET_TIMEOUT,
                ..info
            };
        }
        if let Some(peer) = found.peer.map(|peer| &survey.port(peer).info) {
            info.neighbor_mtu = info.mtu_cap.min(peer.mtu_cap);
            info.operational_vls = info.vl_cap.min(peer.vl_cap);
            if survey.node(end.node).is_switch() {
                info.hoq_life = HOQ_LIFE;
            }
        }
        info
    }
}
