//! Makes each record's node. GUIDs and LIDs that the file gives are kept, and the GUIDs that it leaves out are chosen
//! so that they clash with none of those.

use std::collections::{HashMap, HashSet};

use softib_wire::{Guid, Lid};

use super::assemble::Listing;
use super::line::{Address, Plug, Role};
use super::records::{Record, Records};
use super::warnings::{Kind, Warnings};
use super::{FileError, Problem};
use crate::text::natural_order;
use crate::{End, Node, NodeId, NodeKind, Subnets, Topology};

/// Where ibsim starts numbering adapters and switches.
const FIRST_ADAPTER_GUID: u64 = 0x10_0000;
const FIRST_SWITCH_GUID: u64 = 0x20_0000;
/// The first GUID for ports that need one made up. It is locally administered, so no vendor uses it.
const FIRST_SPARE_GUID: u64 = 0x02 << 56;

/// The nodes, in the records' order and with no cables, and where the file gives their LIDs.
pub(super) fn nodes(
    records: &Records,
    listings: &[Listing],
    warnings: &mut Warnings,
) -> Result<(Vec<Node>, Duplicates), FileError> {
    let plugs = plugs(records, listings);
    let mut taken: HashSet<Guid> = plugs.values().filter_map(|(_, plug)| plug.guid).collect();
    let guids = node_guids(records, &mut taken, warnings)?;
    let mut spare = FIRST_SPARE_GUID;
    let mut duplicates = Duplicates::default();

    let mut nodes = Vec::with_capacity(guids.len());
    for (index, (record, guid)) in records.nodes.iter().zip(guids).enumerate() {
        let mut node = bare_node(record, guid);
        if node.kind == NodeKind::Switch {
            let Address { lid, lmc } = record.header.address;
            (node.ports[0].lid, node.ports[0].lmc) = (lid, lmc);
            duplicates.check(
                End { node: NodeId(index as u32), port: 0 },
                guid,
                record.header.address,
                record.line,
                warnings,
            );
            nodes.push(node);
            continue;
        }
        let origin_port =
            records.origin.filter(|it| it.0 == guid && record.header.ports == 1).and_then(|it| it.1);
        for (number, port) in (1..=u8::MAX).zip(&mut node.ports[1..]) {
            let end = End { node: NodeId(index as u32), port: number };
            let known = plugs.get(&end);
            let (line, address) = known.map_or((record.line, Address::default()), |it| (it.0, it.1.address));
            port.guid = match known.and_then(|(_, plug)| plug.guid).or(origin_port) {
                Some(stated) => stated,
                None if port.guid.0 != 0 && taken.insert(port.guid) => port.guid,
                None => next_free(&mut spare, &mut taken),
            };
            (port.lid, port.lmc) = (address.lid, address.lmc);
            duplicates.check(end, port.guid, address, line, warnings);
        }
        nodes.push(node);
    }
    Ok((nodes, duplicates))
}

fn bare_node(record: &Record, guid: Guid) -> Node {
    let Record { header, attributes, .. } = record;
    let kind = if header.role == Role::Switch { NodeKind::Switch } else { NodeKind::Adapter };
    Node {
        system_guid: attributes.system_guid.unwrap_or(guid),
        vendor_id: attributes.vendor_id,
        device_id: attributes.device_id,
        ..Node::new(kind, guid, header.ports, header.description.unwrap_or(header.id.text).to_owned())
    }
}

/// What the file says of each adapter port, with a line that says so. The adapter's own record outranks its
/// neighbour's.
fn plugs(records: &Records, listings: &[Listing]) -> HashMap<End, (usize, Plug)> {
    let own = listings.iter().map(|it| (it.near, it.line, it.cable.near));
    let neighbours = listings.iter().map(|it| (it.far, it.line, it.cable.far));
    let mut plugs = HashMap::new();
    for (end, line, plug) in own.chain(neighbours) {
        if records.nodes[end.node.index()].header.role != Role::Switch {
            let (_, known) = plugs.entry(end).or_insert((line, plug));
            known.guid = known.guid.or(plug.guid);
            known.address.lid = known.address.lid.or(plug.address.lid);
        }
    }
    plugs
}

fn node_guids(
    records: &Records,
    taken: &mut HashSet<Guid>,
    warnings: &mut Warnings,
) -> Result<Vec<Guid>, FileError> {
    let mut guids = vec![Guid::default(); records.nodes.len()];
    let (mut lines, mut unnumbered) = (HashMap::new(), Vec::new());
    for (index, record) in records.nodes.iter().enumerate() {
        // The id comes first: the switches of some directors all print one `switchguid`.
        match record.header.id.scanned.map(|(_, guid)| guid).or(record.attributes.node_guid) {
            Some(guid) => {
                match lines.insert(guid, record.line) {
                    Some(first) if record.header.id.scanned.is_some() => {
                        let text = || format!("the node GUID {guid} is also on line {first}");
                        warnings.add(Kind::SharedGuid, record.line, text);
                    }
                    Some(first) => {
                        let node = format!("the GUID {guid}");
                        return Err(Problem::DefinedTwice { node, first }.at(record.line));
                    }
                    None => {}
                }
                taken.insert(guid);
                guids[index] = guid;
            }
            None => unnumbered.push((index, &record.header)),
        }
    }

    // Sorted by name, so that the GUIDs chosen do not depend on the order of records.
    unnumbered.sort_by(|a, b| natural_order(a.1.id.text, b.1.id.text));
    let (mut adapter, mut switch) = (FIRST_ADAPTER_GUID, FIRST_SWITCH_GUID);
    for (index, header) in unnumbered {
        if header.role == Role::Switch {
            guids[index] = next_free(&mut switch, taken);
        } else {
            guids[index] = next_free(&mut adapter, taken);
            adapter += u64::from(header.ports);
        }
    }
    Ok(guids)
}

fn next_free(next: &mut u64, taken: &mut HashSet<Guid>) -> Guid {
    loop {
        let guid = Guid(*next);
        *next += 1;
        if taken.insert(guid) {
            return guid;
        }
    }
}

/// The lines that give port GUIDs and LIDs. Duplicates are a real fabric's faults, so they are reported and kept.
#[derive(Default)]
pub(super) struct Duplicates {
    guids: HashMap<Guid, usize>,
    lids: Vec<(End, Address, usize)>,
}

impl Duplicates {
    fn check(&mut self, end: End, guid: Guid, address: Address, line: usize, warnings: &mut Warnings) {
        if let Some(other) = self.guids.insert(guid, line) {
            warnings.add(Kind::SharedGuid, line, || format!("the port GUID {guid} is also on line {other}"));
        }
        self.lids.extend(address.lid.map(|_| (end, address, line)));
    }

    /// Each subnet has LIDs of its own, so this must wait for the cables.
    pub fn warn_of_shared_lids(self, topology: &Topology, warnings: &mut Warnings) {
        let (subnets, mut lines) = (Subnets::of(topology), HashMap::new());
        for (end, Address { lid: base, lmc }, line) in self.lids {
            let mut lids = base.into_iter().flat_map(|base| base.0..base.0 + (1 << lmc)).map(Lid);
            if let Some((lid, other)) =
                lids.find_map(|lid| Some((lid, lines.insert((subnets.key(end), lid), line)?)))
            {
                warnings.add(Kind::SharedLid, line, || format!("LID {lid} is also given on line {other}"));
            }
        }
    }
}
