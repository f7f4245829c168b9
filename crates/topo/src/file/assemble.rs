//! Joins records into a graph. Most cables are listed twice, and the two lines must agree.

use super::addresses;
use super::line::{Cable, Role};
use super::records::Records;
use super::warnings::{Kind, Warnings};
use super::{FileError, LinkFault, Problem};
use crate::graph::MAX_LIDS;
use crate::{End, NodeId, Topology};

/// A line that lists a cable, with both ends found.
pub(super) struct Listing<'r> {
    pub line: usize,
    pub cable: &'r Cable<'r>,
    pub near: End,
    pub far: End,
}

/// Every node that the records name must have a record. A node's id is its record's position.
pub(super) fn topology(
    records: &Records,
    warnings: &mut Warnings,
) -> Result<(Topology, Vec<LinkFault>), FileError> {
    let listings = listings(records)?;
    let (mut topology, mut faults) = (Topology::default(), Vec::new());
    let (nodes, addresses) = addresses::nodes(records, &listings, warnings)?;
    for (record, node) in records.nodes.iter().zip(nodes) {
        if record.header.role == Role::Router {
            topology.add_router(node);
        } else {
            topology.add(node);
        }
    }
    for listing in &listings {
        connect(&mut topology, listing, records, warnings, &mut faults).map_err(|end| {
            let node = records.nodes[end.node.index()].name();
            let problem = match listings.iter().find(|it| it.near == end || it.far == end) {
                Some(first) if listing.near != listing.far => {
                    Problem::TwoCables { node, port: end.port, first: first.line }
                }
                _ => Problem::CabledToItself { node, port: end.port },
            };
            problem.at(listing.line)
        })?;
    }
    addresses.warn_of_shared_lids(&topology, warnings);

    let lids = topology.nodes().zip(&records.nodes).map(|((_, node), record)| match record.header.role {
        Role::Switch => 1,
        _ => node.links().count(),
    });
    if lids.sum::<usize>() > MAX_LIDS { Err(Problem::TooManyLids.into()) } else { Ok((topology, faults)) }
}

fn listings<'r>(records: &'r Records) -> Result<Vec<Listing<'r>>, FileError> {
    let end = |index: usize, port| End { node: NodeId(index as u32), port };
    let mut listings = Vec::new();
    for (index, record) in records.nodes.iter().enumerate() {
        for &(line, ref cable) in &record.cables {
            let peer = records.peer(record, cable).expect("undefined nodes were refused or restored");
            records.nodes[peer].check_port(cable.far.port).map_err(|problem| problem.at(line))?;
            listings.push(Listing {
                line,
                cable,
                near: end(index, cable.near.port),
                far: end(peer, cable.far.port),
            });
        }
    }
    Ok(listings)
}

/// Adds a cable unless its other end has done so. The error is the end that is not free.
fn connect(
    topology: &mut Topology,
    listing: &Listing,
    records: &Records,
    warnings: &mut Warnings,
    faults: &mut Vec<LinkFault>,
) -> Result<(), End> {
    let &Listing { line, cable, near, far } = listing;
    let link = |end: End| topology.node(end.node).ports[usize::from(end.port)].link;
    match (link(near), link(far)) {
        (Some(link), _) if link.peer == far => return Ok(()),
        (Some(_), _) => return Err(near),
        (_, Some(_)) => return Err(far),
        (None, None) => {}
    }

    let peer = &records.nodes[far.node.index()];
    let back = peer.cable(far.port);
    let stated = back.map_or(cable.rate, |(_, back)| cable.rate.slower(back.rate));
    let rate = stated.or_default();
    match back {
        Some((other_line, back)) if cable.rate.or(back.rate) != back.rate.or(cable.rate) => {
            let (here, there) = (cable.rate.or(stated).or_default(), back.rate.or(stated).or_default());
            faults.push(LinkFault::RatesDiffer { end: near, here, there });
            warnings.add(Kind::RatesDiffer, line, || {
                format!("this link is {here} here and {there} on line {other_line}, so it runs at {rate}")
            });
        }
        None if !peer.restored => {
            let text = || format!("the record of {} lacks this cable, which is kept", peer.name());
            warnings.add(Kind::OneEnd, line, text);
        }
        _ => {}
    }
    if !stated.is_complete() && cable.peer.scanned.is_some() {
        warnings
            .add(Kind::NoRate, line, || format!("neither end gives this link's rate, so it runs at {rate}"));
    }
    topology.connect(near, far, rate).map_err(|_| near)
}
