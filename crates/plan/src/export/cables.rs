//! A list of cables as CSV, to label and lay them by. It reads back as a plan.

use std::io::{self, Write};

use softib_topo::{End, Tiers, Topology, Unstated, natural_order, printable};

use crate::compare::scope::{Role, roles};

pub fn write(topology: &Topology, unstated: &Unstated, out: &mut dyn Write) -> io::Result<()> {
    let tiers = Tiers::of(topology);
    let height = |end: End| topology.is_switch(end.node).then(|| tiers.level(end.node));
    let name = |end: End| topology.node(end.node).description.trim();
    let order = |a: End, b: End| {
        height(a).cmp(&height(b)).then_with(|| natural_order(name(a), name(b))).then(a.cmp(&b))
    };
    // Each cable is listed from its lower tier to its upper, and hosts' cables come first.
    let upwards = |(end, link): (End, softib_topo::Link)| match order(end, link.peer).is_le() {
        true => ([end, link.peer], link.rate),
        false => ([link.peer, end], link.rate),
    };
    let mut cables: Vec<_> = topology.cables().map(upwards).collect();
    let roles = roles(topology);
    cables.retain(|(ends, _)| ends.iter().all(|end| roles[end.node.index()] != Role::Aggregation));
    cables.sort_by(|a, b| order(a.0[0], b.0[0]));

    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["from", "from_port", "from_guid", "to", "to_port", "to_guid", "rate"])?;
    for (ends, rate) in cables {
        let cells = ends
            .map(|end| [as_cell(name(end)), end.port.to_string(), topology.node(end.node).guid.to_string()]);
        csv.write_record(cells.into_iter().flatten().chain([unstated.cell(ends[0], rate)]))?;
    }
    out.write_all(&csv.into_inner().map_err(io::Error::other)?)
}

/// A description as a CSV cell. One that starts like a formula gets a leading apostrophe, or a spreadsheet would run
/// it.
pub fn as_cell(description: &str) -> String {
    let guard = if description.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(description))
}
