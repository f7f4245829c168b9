//! Tables in the form that OpenSM dumps, and that its `file` engine loads.

use std::io::{self, Write};

use softib_topo::{NodeKind, Topology};
use softib_wire::smp::LinearForwardingBlock;

use super::{LANES_HEADING, LANES_VERSION};
use crate::{Progress, Tables};

/// Writes the tables. Each entry names its port's GUID, so that a reader can apply it where the LIDs are different.
///
/// Tables that need several VLs begin with each LID's SL, under a heading at which OpenSM stops with an
/// error. It has no way to apply the SLs, and the routes would deadlock without them.
pub fn write_dump(
    topology: &Topology,
    tables: &Tables,
    out: &mut dyn Write,
    progress: &dyn Progress,
) -> io::Result<()> {
    let mut text = Vec::new();
    if tables.vls() > 1 {
        writeln!(
            text,
            "{LANES_HEADING} {LANES_VERSION}: {} VLs are needed, so OpenSM cannot load this file",
            tables.vls()
        )?;
        for lid in topology.end_ports().flat_map(|end| topology.port(end).lids()) {
            writeln!(text, "lid {lid:#06x} sl {}", tables.lane(lid))?;
        }
        out.write_all(&text)?;
    }

    // By LID, the text before and after the port number. It is the same for every switch.
    let mut lines = vec![None; usize::from(tables.top().0) + 1];
    for (id, node) in topology.nodes() {
        let kind = match node.kind {
            NodeKind::Switch => "Switch",
            NodeKind::Adapter if topology.is_router(id) => "Router",
            NodeKind::Adapter => "Channel Adapter",
        };
        for port in &node.ports {
            for lid in port.lids() {
                let comment = format!(" # {kind} portguid {}: '{}'\n", port.guid, inert(&node.description));
                lines[usize::from(lid)] = Some((format!("{lid:#06x} "), comment));
            }
        }
    }

    let switches = topology.switches().count();
    for (done, id) in topology.switches().enumerate() {
        progress.at("writing tables", done, switches);
        let node = topology.node(id);
        let (top, lid, name) =
            (tables.top(), node.ports[0].lid.unwrap_or_default(), inert(&node.description));
        text.clear();
        writeln!(text, "Unicast lids [0-{top}] of switch Lid {lid} guid {} ('{name}'):", node.guid)?;
        for (line, &port) in lines.iter().zip(tables.of(id)) {
            if let Some((before, after)) = line.as_ref().filter(|_| port != LinearForwardingBlock::NO_PORT) {
                text.extend(before.as_bytes());
                text.extend([port / 100, port / 10 % 10, port % 10].map(|digit| b'0' + digit));
                text.extend(after.as_bytes());
            }
        }
        writeln!(text, "{top} lids dumped")?;
        out.write_all(&text)?;
    }
    out.flush()
}

/// A description that can neither start a line nor pass for a GUID field.
fn inert(description: &str) -> String {
    description.replace(char::is_control, " ").replace("guid 0x", "guid_0x")
}
