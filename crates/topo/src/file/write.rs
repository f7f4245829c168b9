//! A fabric in the form that `ibnetdiscover` prints, which ibsim loads too.

use std::io::{self, Write};

use crate::{End, NodeId, NodeKind, Topology};

/// Writes the topology as a scan. Nodes keep their order, so reading the text gives the same topology.
pub fn write_scan(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let is_switch = |id: NodeId| topology.node(id).kind == NodeKind::Switch;
    let words = |id: NodeId| match is_switch(id) {
        true => ("switchguid", "Switch", 'S'),
        false if topology.is_router(id) => ("rtguid", "Rt", 'R'),
        false => ("caguid", "Ca", 'H'),
    };
    let name = |id: NodeId| format!("\"{}-{:016x}\"", words(id).2, topology.node(id).guid.0);
    // Control characters become spaces, as in ibnetdiscover, so that a description stays on its line.
    let description = |id: NodeId| topology.node(id).description.replace(char::is_control, " ");
    let address = |end: End| {
        let port = topology.port(if is_switch(end.node) { End { port: 0, ..end } } else { end });
        (port.lid.unwrap_or_default(), port.lmc)
    };
    let plug = |end: End| match is_switch(end.node) {
        true => format!("[{}]", end.port),
        false => format!("[{}]({:x}) ", end.port, topology.port(end).guid.0),
    };

    writeln!(out, "#\n# Topology file: written by softib\n#")?;
    // As in a real scan, this names the last node, so a reader can tell if the end is lost.
    if let Some((_, last)) = topology.nodes().last() {
        writeln!(out, "# Initiated from node {:016x}", last.guid.0)?;
    }
    for (id, node) in topology.nodes() {
        let (key, kind, _) = words(id);
        writeln!(out, "\nvendid={:#x}\ndevid={:#x}", node.vendor_id, node.device_id)?;
        write!(out, "sysimgguid={:#x}\n{key}={:#x}", node.system_guid.0, node.guid.0)?;
        if is_switch(id) {
            write!(out, "({:x})", node.guid.0)?;
        }
        write!(out, "\n{kind}\t{} {}\t\t# \"{}\"", node.port_count(), name(id), description(id))?;
        if is_switch(id) {
            let (lid, lmc) = address(End { node: id, port: 0 });
            write!(out, " enhanced port 0 lid {lid} lmc {lmc}")?;
        }
        for (port, link) in node.links() {
            let (near, far) = (End { node: id, port }, link.peer);
            write!(out, "\n{}\t{}{}\t\t# ", plug(near), name(far.node), plug(far))?;
            if !is_switch(id) {
                let (lid, lmc) = address(near);
                write!(out, "lid {lid} lmc {lmc} ")?;
            }
            write!(out, "\"{}\" lid {} {}", description(far.node), address(far).0, link.rate)?;
        }
        writeln!(out)?;
    }
    out.flush()
}
