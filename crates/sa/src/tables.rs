//! The records of the tables that the manager loads: forwarding, P_Keys and virtual lanes.
//!
//! An adapter's port is named by its LID alone, so a port number in a query counts only on switches.
//! Lane tables that the manager never set read as zeros, as OpenSM's do.

use std::array;
use std::ops::Range;

use softib_topo::End;
use softib_wire::Lid;
use softib_wire::sa::{
    LinearForwardingRecord, MulticastForwardingRecord, PkeyTableRecord, SlToVlRecord, VlArbitrationRecord,
    status,
};
use softib_wire::smp::{DATA_SIZE, LinearForwardingBlock, MulticastForwardingBlock, PkeyBlock, SwitchInfo};

use crate::reply::{Answer, Table};
use crate::request::Request;
use crate::view::EndPort;

/// All of a range or, if the query names a number, that one if it is in the range.
fn narrow(all: Range<usize>, given: Option<impl Into<usize>>) -> Range<usize> {
    given.map(Into::into).map_or(all.clone(), |only| only.max(all.start)..all.end.min(only + 1))
}

fn port_range(request: &Request, owner: &EndPort, given: Option<u8>) -> Range<usize> {
    let (first, last) = request.view.port_numbers(owner).into_inner();
    narrow(first.into()..usize::from(last) + 1, given.filter(|_| owner.is_switch()))
}

/// The ports with these numbers that exist, and of which the requester may learn.
fn visible_ends(request: &Request, owner: End, numbers: Range<usize>) -> impl Iterator<Item = End> {
    let ends = numbers.map(move |port| End { port: port as u8, ..owner });
    ends.filter(|&end| request.view.subnet.port(end).is_some() && request.sees(end))
}

fn switches(request: &Request, lid: Option<Lid>) -> impl Iterator<Item = (EndPort, SwitchInfo)> {
    request
        .visible_ports(lid)
        .filter_map(|port| Some((port, request.view.subnet.switch_info(port.end.node)?)))
}

pub(crate) fn linear_forwarding(request: &Request) -> Answer {
    const LEN: usize = LinearForwardingBlock::LEN;
    let query = request.query::<LinearForwardingRecord>()?;
    let lid = query.given(LinearForwardingRecord::LID, query.record.lid);
    let block = query.given(LinearForwardingRecord::BLOCK, query.record.block);
    let blocks = |info: SwitchInfo| narrow(0..usize::from(info.linear_fdb_top.0) / LEN + 1, block);
    let table =
        Table::covering(&request.header, switches(request, lid).map(|(_, info)| blocks(info).len()).sum())?;
    let records = switches(request, lid).flat_map(|(switch, info)| {
        blocks(info).map(move |block| {
            let route = |index| request.view.subnet.route(switch.end.node, Lid((block * LEN + index) as u16));
            let ports = array::from_fn(|index| route(index).unwrap_or(LinearForwardingBlock::NO_PORT));
            LinearForwardingRecord { lid: switch.lid(), block: block as u16, ports }
        })
    });
    let pattern = query.pattern_without(LinearForwardingRecord::LID);
    table.finish_with(records.filter(|record| pattern.matches(record)))
}

/// Each switch's blocks up to the last that forwards anything. `top` is the highest MLID in use.
pub(crate) fn multicast_forwarding(request: &Request, top: Option<Lid>) -> Answer {
    const LEN: usize = MulticastForwardingBlock::LEN;
    const FIRST: u16 = MulticastForwardingBlock::FIRST_LID.0;
    let (view, query) = (request.view, request.query::<MulticastForwardingRecord>()?);
    let lid = query.given(MulticastForwardingRecord::LID, query.record.lid);
    let block = query.given(MulticastForwardingRecord::BLOCK, query.record.block);
    let blocks = narrow(0..top.map_or(0, |top| usize::from(top.0 - FIRST) / LEN + 1), block);
    let positions = |switch: &EndPort| {
        0..=view.port_numbers(switch).end() / MulticastForwardingBlock::PORTS_PER_POSITION as u8
    };
    let candidates = switches(request, lid).map(|(switch, _)| blocks.len() * positions(&switch).len());
    let mut table = Table::covering(&request.header, candidates.sum())?;
    let pattern = query.pattern_without(MulticastForwardingRecord::LID);
    for (switch, _) in switches(request, lid) {
        let record = |block: usize, position| {
            let mlid = |index| Lid(FIRST + (block * LEN + index) as u16);
            let masks =
                array::from_fn(|index| view.subnet.multicast_ports(switch.end.node, mlid(index), position));
            MulticastForwardingRecord { lid: switch.lid(), position, block: block as u16, masks }
        };
        let is_used =
            |&block: &usize| positions(&switch).any(|position| record(block, position).masks != [0; LEN]);
        let end = if block.is_some() {
            blocks.end
        } else {
            blocks.clone().rfind(is_used).map_or(0, |last| last + 1)
        };
        for block in blocks.start..end {
            let records = positions(&switch).map(|position| record(block, position));
            records.filter(|record| pattern.matches(record)).try_for_each(|record| table.push(&record))?;
        }
    }
    table.finish()
}

/// Only trusted requests may read P_Key tables (IBA 15.4.1).
pub(crate) fn pkeys(request: &Request) -> Answer {
    const LEN: usize = PkeyBlock::LEN;
    if !request.is_trusted {
        return Err(status::REQUEST_INVALID);
    }
    let (subnet, query) = (request.view.subnet, request.query::<PkeyTableRecord>()?);
    let port = query.given(PkeyTableRecord::PORT, query.record.port);
    let block = query.given(PkeyTableRecord::BLOCK, query.record.block);
    let pattern = query.pattern_without(PkeyTableRecord::LID | PkeyTableRecord::PORT);
    let mut table = Table::new(&request.header);
    for owner in request.view.end_ports(query.given(PkeyTableRecord::LID, query.record.lid)) {
        for end in visible_ends(request, owner.end, port_range(request, &owner, port)) {
            let keys = subnet.pkeys(end);
            let capacity = if end == owner.end {
                subnet.node_info(end.node).map(|info| info.partition_cap)
            } else {
                // The manager knows the table of a switch's port only if it has set it.
                subnet
                    .switch_info(end.node)
                    .filter(|_| !keys.is_empty())
                    .map(|info| info.partition_enforcement_cap)
            };
            for block in narrow(0..usize::from(capacity.unwrap_or(0)).div_ceil(LEN), block) {
                let keys = array::from_fn(|index| keys.get(block * LEN + index).copied().unwrap_or_default());
                let record = PkeyTableRecord { lid: owner.lid(), block: block as u16, port: end.port, keys };
                if pattern.matches(&record) {
                    table.push(&record)?;
                }
            }
        }
    }
    table.finish()
}

pub(crate) fn sl_to_vl(request: &Request) -> Answer {
    let query = request.query::<SlToVlRecord>()?;
    let owners = || request.view.end_ports(query.given(SlToVlRecord::LID, query.record.lid));
    let inputs =
        |owner: &EndPort| port_range(request, owner, query.given(SlToVlRecord::INPUT, query.record.input));
    let outputs =
        |owner: &EndPort| port_range(request, owner, query.given(SlToVlRecord::OUTPUT, query.record.output));
    let candidates = owners().map(|owner| inputs(&owner).len() * outputs(&owner).len());
    let mut table = Table::covering(&request.header, candidates.sum())?;
    let pattern = query.pattern_without(SlToVlRecord::LID | SlToVlRecord::INPUT | SlToVlRecord::OUTPUT);
    for owner in owners() {
        for end in visible_ends(request, owner.end, outputs(&owner)) {
            for input in inputs(&owner) {
                let (input, output) = if owner.is_switch() { (input as u8, end.port) } else { (0, 0) };
                let lanes = request.view.subnet.sl_to_vl(end, input).unwrap_or_default();
                let record = SlToVlRecord { lid: owner.lid(), input, output, table: lanes };
                if pattern.matches(&record) {
                    table.push(&record)?;
                }
            }
        }
    }
    table.finish()
}

pub(crate) fn vl_arbitration(request: &Request) -> Answer {
    let query = request.query::<VlArbitrationRecord>()?;
    let owners = || request.view.end_ports(query.given(VlArbitrationRecord::LID, query.record.lid));
    let ports = |owner: &EndPort| {
        port_range(request, owner, query.given(VlArbitrationRecord::PORT, query.record.port))
    };
    let blocks = narrow(1..5, query.given(VlArbitrationRecord::BLOCK, query.record.block));
    let mut table =
        Table::covering(&request.header, owners().map(|owner| ports(&owner).len() * blocks.len()).sum())?;
    let pattern = query.pattern_without(VlArbitrationRecord::LID | VlArbitrationRecord::PORT);
    for owner in owners() {
        for end in visible_ends(request, owner.end, ports(&owner)) {
            for block in blocks.clone().map(|block| block as u8) {
                let weights = request.view.subnet.vl_arbitration(end, block).unwrap_or([0; DATA_SIZE]);
                let record = VlArbitrationRecord { lid: owner.lid(), port: end.port, block, table: weights };
                if pattern.matches(&record) {
                    table.push(&record)?;
                }
            }
        }
    }
    table.finish()
}
