//! What the subnet should be: a survey, with LIDs and routes that have passed their check.

use softib_route::{Tables, multicast_tree};
use softib_sa::GroupChange;
use softib_topo::{End, NodeKind, Topology};
use softib_wire::smp::{MulticastForwardingBlock, PortInfo, SwitchInfo, capability};
use softib_wire::{Gid, Lid};

use crate::lids::{Address, LidBook};
use crate::settings::PortSettings;
use crate::survey::Survey;
use crate::usual::{self, Usual};
use crate::{Config, Error, Outcome, lanes, pkeys, routes};

/// OpenSM's default, for a subnet that nobody has configured.
const PACKET_LIFE_TIME: u8 = 18;

pub(crate) struct Plan {
    pub survey: Survey,
    /// The cabling that was found, with the LIDs to assign.
    pub topology: Topology,
    pub tables: Tables,
    /// Whether the cabling or the LIDs differ from the previous plan's.
    pub is_new: bool,
    /// How many MLIDs every switch that has a multicast table can hold.
    pub multicast_capacity: u16,
    pub subnet_prefix: u64,
    /// The LID and LMC of each end port, in the survey's order.
    addresses: Vec<Address>,
    /// The end port of each LID.
    owners: Vec<Option<End>>,
}

impl Plan {
    pub fn new(
        mut survey: Survey,
        previous: Option<&Plan>,
        lids: &mut LidBook,
        config: &Config,
        warnings: &mut Vec<Error>,
    ) -> Result<Self, Error> {
        let earlier = previous.map(|plan| &plan.survey);
        let is_takeover = usual::is_takeover(&survey, earlier);
        survey.usual = match earlier {
            Some(earlier) if !is_takeover => earlier.usual.clone(),
            _ if is_takeover => Usual::of(&survey),
            _ => Usual::default(),
        };
        if config.partitions.is_none() {
            let mut memberships = earlier.map(|earlier| earlier.memberships.clone()).unwrap_or_default();
            warnings.extend(memberships.learn(&survey, is_takeover || earlier.is_none()));
            survey.memberships = memberships;
        }
        let subnet_prefix =
            config.subnet_prefix.or(survey.usual.subnet_prefix).unwrap_or(Gid::DEFAULT_PREFIX);
        if previous.is_some_and(|plan| plan.subnet_prefix != subnet_prefix) {
            let ports = survey.nodes.iter_mut().flat_map(|node| node.ports.iter_mut().flatten());
            ports.for_each(|port| port.has_settings = false);
        }
        let addresses = lids.assign(&survey, config)?;
        let topology = survey.topology(&addresses);
        let mut owners = Vec::new();
        for (port, &(lid, lmc)) in survey.end_ports.iter().zip(&addresses) {
            let lids = usize::from(lid.0)..usize::from(lid.0) + (1 << lmc);
            owners.resize(owners.len().max(lids.end), None);
            owners[lids].fill(Some(port.end));
        }
        let same = previous.filter(|plan| plan.topology == topology);
        let tables = match same {
            Some(plan) => plan.tables.clone(),
            None => routes::choose(&survey, &topology, &owners, previous, config)?,
        };
        routes::compare(&mut survey, &tables, previous);
        let mut multicast_capacity = u16::MAX;
        for end in survey.switches().collect::<Vec<_>>() {
            let (is_in_use, port_count) =
                (routes::is_in_use(&survey, end), survey.node(end.node).info.port_count);
            let switch = survey.switch_mut(end.node);
            let (top, room) = (switch.info.multicast_fdb_top, switch.info.multicast_fdb_cap);
            if room == 0 {
                continue;
            }
            multicast_capacity = multicast_capacity.min(room);
            // Another manager's groups are not this one's: their members join again.
            if !switch.is_inherited && (is_in_use || top.is_multicast()) {
                let first = MulticastForwardingBlock::FIRST_LID;
                let top = top.clamp(first, Lid(first.0.saturating_add(room - 1)));
                switch.multicast.claim_up_to(top, port_count);
            }
        }
        Ok(Self {
            survey,
            topology,
            tables,
            is_new: same.is_none(),
            multicast_capacity,
            subnet_prefix,
            addresses,
            owners,
        })
    }

    pub fn sm_lid(&self) -> Lid {
        self.addresses[0].0
    }

    pub fn owner(&self, lid: Lid) -> Option<End> {
        *self.owners.get(usize::from(lid.0))?
    }

    /// How many ports do not have their LID yet.
    pub fn new_lids(&self) -> usize {
        let ports = self.survey.end_ports.iter().zip(&self.addresses);
        ports.filter(|(port, address)| self.survey.port(port.end).info.lid != address.0).count()
    }

    pub fn outcome(&self, mads: u64, retries: u64) -> Outcome {
        Outcome {
            engine: self.tables.engine(),
            switches: self.topology.count(NodeKind::Switch),
            adapters: self.topology.count(NodeKind::Adapter),
            links: self.topology.link_count(),
            sm_lid: self.sm_lid(),
            top_lid: self.tables.top(),
            mads,
            retries,
        }
    }

    /// Puts a group's tree in the switches' multicast tables, in place of the one that it had.
    pub fn route_group(&mut self, group: &GroupChange) {
        let survey = &mut self.survey;
        let members = || {
            let found = |member: &softib_sa::Member| {
                Some((*survey.by_port_guid.get(&member.port)?, member.join_state))
            };
            group.members.iter().filter_map(found)
        };
        let ends: Vec<_> = members().map(|(end, _)| end).collect();
        let mut tree = multicast_tree(&self.topology, &self.tables, &ends);
        // A send-only member needs the tree to reach its switch, but gets no copy.
        for (end, _) in members().filter(|(_, state)| !state.receives()) {
            let exit = survey.port(end).peer.unwrap_or(end);
            if let Ok(index) = tree.binary_search_by_key(&exit.node, |&(switch, _)| switch) {
                tree[index].1.retain(|&port| port != exit.port);
            }
        }
        let mut tree = tree.iter().peekable();
        for (index, node) in survey.nodes.iter_mut().enumerate() {
            let Some(switch) = &mut node.switch else { continue };
            let ports = tree.next_if(|(id, _)| id.index() == index).map_or(&[][..], |(_, ports)| ports);
            switch.multicast.set(group.mlid, ports, node.info.port_count);
        }
    }

    /// A port's PortInfo as it was read, with the addresses that it is to have.
    pub fn addressed(&self, end: End) -> PortInfo {
        let port = self.survey.port(end);
        if self.survey.end_ports[port.end_port as usize].end != end {
            return port.info;
        }
        let (lid, lmc) = self.addresses[port.end_port as usize];
        PortInfo { lid, lmc, sm_lid: self.sm_lid(), gid_prefix: self.subnet_prefix, ..port.info }
    }

    /// The Set that gives a port its settings and leaves its state alone.
    pub fn port_info(&self, config: &Config, end: End) -> PortInfo {
        let survey = &self.survey;
        let (port, mut info) = (survey.port(end), self.addressed(end).unchanged());
        let settings = PortSettings::wanted(survey, config, end);
        let is_end_port = survey.end_port(end).end == end;
        if is_end_port {
            info.sm_sl = settings.sm_sl;
            info.subnet_timeout = settings.subnet_timeout;
            info.m_key = config.m_key;
            info.m_key_protect_bits = settings.m_key_protection;
            info.m_key_lease_period = settings.m_key_lease;
        }
        if end.port == 0 && survey.switch(end.node).info.enhanced_port0 {
            info.neighbor_mtu = info.mtu_cap;
        }
        let Some(peer) = port.peer else { return info };
        if !survey.is_in_use(end) {
            info.neighbor_mtu = info.mtu_cap.min(survey.port(peer).info.mtu_cap);
        }
        (info.local_phy_errors, info.overrun_errors) = settings.error_thresholds;
        info.operational_vls = lanes::operational_vls(survey, config, end);
        if let Some(qos) = lanes::settings(survey, config, end) {
            info.vl_high_limit = qos.high_limit;
        }
        if !is_end_port {
            let enforcement = pkeys::enforcement(survey, config, end);
            (info.vl_stall_count, info.hoq_life) = (settings.vl_stall_count, settings.hoq_life);
            info.partition_enforcement_inbound = enforcement.inbound;
            info.partition_enforcement_outbound = enforcement.outbound;
        }
        info
    }

    pub fn needs_settings(&self, config: &Config, end: End) -> bool {
        let port = self.survey.port(end);
        match port.has_settings {
            true => {
                let wanted = self.addressed(end);
                (wanted.lid, wanted.sm_lid) != (port.info.lid, port.info.sm_lid)
            }
            false => self.port_info(config, end) != port.info.unchanged(),
        }
    }

    /// The Set that gives a switch its settings and leaves PortStateChange alone.
    pub fn switch_info(&self, config: &Config, end: End) -> SwitchInfo {
        let switch = self.survey.switch(end.node);
        let own = self.survey.is_configured(end).then_some(switch.info.life_time);
        let kept = own.or(self.survey.usual.packet_life_time).unwrap_or(PACKET_LIFE_TIME);
        let mut info = SwitchInfo {
            linear_fdb_top: self.tables.top(),
            life_time: config.packet_life_time.unwrap_or(kept),
            port_state_change: false,
            ..switch.info
        };
        if self.survey.port(end).info.capability_mask & capability::MULTICAST_FDB_TOP != 0 {
            let last = MulticastForwardingBlock::FIRST_LID.0.saturating_add(info.multicast_fdb_cap) - 1;
            let needed = switch.multicast.top().map(|top| top.min(Lid(last)));
            info.multicast_fdb_top = info.multicast_fdb_top.max(needed.unwrap_or_default());
        }
        info
    }
}
