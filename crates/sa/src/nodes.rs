//! The records of nodes, ports, links and managers.
//!
//! A LID in a query stands for the port that answers to it; records give the base LID.

use softib_topo::End;
use softib_wire::Guid;
use softib_wire::sa::{
    GuidInfoRecord, LinkRecord, NodeRecord, PortInfoRecord, SmInfoRecord, SwitchInfoRecord,
};
use softib_wire::smp::{GuidBlock, NodeDescription, NodeInfo, PortInfo, SmInfo};

use crate::reply::{Answer, Table};
use crate::request::Request;
use crate::view::EndPort;

pub(crate) fn nodes(request: &Request) -> Answer {
    let (view, query) = (request.view, request.query::<NodeRecord>()?);
    let NodeRecord { lid, info: asked, description } = query.record;
    let ports: Box<dyn Iterator<Item = EndPort>> = if query.has(NodeRecord::LID) {
        Box::new(view.by_lid(lid).into_iter())
    } else if query.has(NodeRecord::PORT_GUID) {
        Box::new(view.by_guid(asked.port_guid).into_iter())
    } else if query.has(NodeRecord::NODE_GUID) {
        Box::new(view.subnet.node_by_guid(asked.guid).into_iter().flat_map(|node| view.end_ports_of(node)))
    } else {
        Box::new(view.end_ports(None))
    };
    let records = ports.filter(|port| request.sees(port.end)).filter_map(|port| {
        let info = view.subnet.node_info(port.end.node)?;
        Some(NodeRecord {
            lid: port.lid(),
            info: NodeInfo { port_guid: port.guid, local_port: port.end.port, ..info },
            description: view.subnet.description(port.end.node),
        })
    });
    let pattern = query.pattern_without(NodeRecord::LID | NodeRecord::DESCRIPTION);
    let description = query.given(NodeRecord::DESCRIPTION, before_nul(&description));
    Table::new(&request.header).finish_with(records.filter(|record| {
        pattern.matches(record) && description.is_none_or(|text| text == before_nul(&record.description))
    }))
}

fn before_nul(description: &NodeDescription) -> &[u8] {
    description.bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub(crate) fn ports(request: &Request) -> Answer {
    let (view, query) = (request.view, request.query::<PortInfoRecord>()?);
    let asked = query.record;
    let mut judged_here = PortInfoRecord::LID;
    let (mut needed, mut needed2) = (0, 0);
    if request.header.modifier & PortInfoRecord::MATCH_CAPABILITY_BITS != 0 {
        judged_here |= PortInfoRecord::CAPABILITY_MASK | PortInfoRecord::CAPABILITY_MASK2;
        needed = query.given(PortInfoRecord::CAPABILITY_MASK, asked.info.capability_mask).unwrap_or(0);
        needed2 = query.given(PortInfoRecord::CAPABILITY_MASK2, asked.info.capability_mask2).unwrap_or(0);
    }
    let pattern = query.pattern_without(judged_here);
    let options = query.given(PortInfoRecord::OPTIONS, asked.options).unwrap_or(0);
    let mut table = Table::new(&request.header);
    for owner in view.end_ports(query.given(PortInfoRecord::LID, asked.lid)) {
        for port in view.port_numbers(&owner) {
            let end = End { port, ..owner.end };
            let Some(info) = view.subnet.port(end).map(|port| port.info) else { continue };
            // The M_Key is hidden before the match, which would otherwise confirm a guess at it.
            let info = PortInfo { m_key: if request.is_trusted { info.m_key } else { 0 }, ..info };
            let record = PortInfoRecord { lid: owner.lid(), port, options, info };
            let is_capable =
                info.capability_mask & needed == needed && info.capability_mask2 & needed2 == needed2;
            if is_capable && pattern.matches(&record) && request.sees(end) {
                table.push(&record)?;
            }
        }
    }
    table.finish()
}

pub(crate) fn switches(request: &Request) -> Answer {
    let query = request.query::<SwitchInfoRecord>()?;
    let pattern = query.pattern_without(SwitchInfoRecord::LID);
    let records =
        request.visible_ports(query.given(SwitchInfoRecord::LID, query.record.lid)).filter_map(|port| {
            Some(SwitchInfoRecord { lid: port.lid(), info: request.view.subnet.switch_info(port.end.node)? })
        });
    Table::new(&request.header).finish_with(records.filter(|record| pattern.matches(record)))
}

pub(crate) fn links(request: &Request) -> Answer {
    let (view, query) = (request.view, request.query::<LinkRecord>()?);
    let from_lid = query.given(LinkRecord::FROM_LID, query.record.from_lid);
    let to_lid = query.given(LinkRecord::TO_LID, query.record.to_lid);
    let pattern = query.pattern_without(LinkRecord::FROM_LID | LinkRecord::TO_LID);
    let mut table = Table::new(&request.header);
    for near in view.end_ports(from_lid.or(to_lid)) {
        for port in view.port_numbers(&near) {
            let end = End { port, ..near.end };
            let Some(peer) = view.subnet.port(end).and_then(|port| port.peer) else { continue };
            let Some(far) = view.owner(peer) else { continue };
            let ((from, from_port), (to, to_port)) = match (from_lid, to_lid) {
                (None, Some(_)) => ((&far, peer.port), (&near, port)),
                _ => ((&near, port), (&far, peer.port)),
            };
            let record = LinkRecord { from_lid: from.lid(), from_port, to_port, to_lid: to.lid() };
            let is_wanted = to_lid.is_none_or(|lid| to.lids().contains(&lid.0)) && pattern.matches(&record);
            if is_wanted && request.sees(end) && request.sees(peer) && view.sees(end, peer) {
                table.push(&record)?;
            }
        }
    }
    table.finish()
}

/// GuidInfoRecords. The manager assigns no alias GUIDs, so a port has only its own.
pub(crate) fn guids(request: &Request) -> Answer {
    let query = request.query::<GuidInfoRecord>()?;
    let pattern = query.pattern_without(GuidInfoRecord::LID);
    let records =
        request.visible_ports(query.given(GuidInfoRecord::LID, query.record.lid)).flat_map(|port| {
            (0..port.info.guid_cap.div_ceil(GuidBlock::LEN as u8)).map(move |block| {
                let mut guids = [Guid(0); GuidBlock::LEN];
                if block == 0 {
                    guids[0] = port.guid;
                }
                GuidInfoRecord { lid: port.lid(), block, guids }
            })
        });
    Table::new(&request.header).finish_with(records.filter(|record| pattern.matches(record)))
}

/// SMInfoRecords. SM_Keys are shown to nobody, since the SA_Key that makes a request trusted grants less than they do.
pub(crate) fn managers(request: &Request) -> Answer {
    let query = request.query::<SmInfoRecord>()?;
    let lid = query.given(SmInfoRecord::LID, query.record.lid);
    let pattern = query.pattern_without(SmInfoRecord::LID);
    let records = request.view.subnet.managers().into_iter().filter_map(|manager| {
        let port = request.view.by_guid(manager.guid).filter(|port| request.sees(port.end))?;
        let info = SmInfo { sm_key: 0, ..manager };
        lid.is_none_or(|lid| port.lids().contains(&lid.0)).then_some(SmInfoRecord { lid: port.lid(), info })
    });
    Table::new(&request.header).finish_with(records.filter(|record| pattern.matches(record)))
}
