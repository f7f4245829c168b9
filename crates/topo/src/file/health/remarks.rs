//! What the lines of a scan say of ports besides their cables.

use std::collections::HashMap;

use softib_wire::Rate;

use super::fields;
use crate::file::line::LONGEST_LABEL;
use crate::file::lists::words;
use crate::file::records::Records;
use crate::file::text::Text;
use crate::health::{Health, RateSet};
use crate::{End, NodeId, Topology};

/// Each line that lists a cable, with the cable's near end.
fn ends<'a>(records: &'a Records) -> impl Iterator<Item = (usize, End)> + 'a {
    (0..).map(NodeId).zip(&records.nodes).flat_map(|(node, record)| {
        record.cables.iter().map(move |(line, cable)| (*line, End { node, port: cable.near.port }))
    })
}

/// The labels in a scan that ibdiagnet wrote, as in `[33](1/17/1)`.
pub(in crate::file) fn labels(text: &Text, topology: &Topology, records: &Records) -> Health {
    let label = |line: &str| {
        let mut enclosed = line.strip_prefix('[')?.split('"').next()?.split(['(', ')']).skip(1).step_by(2);
        fields::text(enclosed.find(|it| it.len() <= LONGEST_LABEL || it.contains('/'))?)
    };
    let mut labels: HashMap<_, _> = text.lines().filter_map(|(at, line)| Some((at, label(line)?))).collect();
    let mut health = Health::default();
    for (label, end) in ends(records).filter_map(|(line, end)| Some((labels.remove(&line)?, end))) {
        health.ports.entry((topology.node(end.node).guid, end.port)).or_default().label = Some(label);
    }
    health
}

/// The rates in iblinkinfo's `( Could be 4X Could be 25.78125 Gbps)`, which both ends of that link support.
pub(in crate::file) fn better_rates(text: &Text, topology: &Topology, records: &Records) -> Health {
    let remarks = text.lines().filter_map(|(at, line)| Some((at, line.rsplit_once('"')?.1.to_lowercase())));
    let remarks: HashMap<_, _> = remarks.filter(|(_, remark)| remark.contains("could be")).collect();
    let mut health = Health::default();
    for (line, end) in ends(records) {
        let Some((remark, link)) = remarks.get(&line).zip(topology.port(end).link) else { continue };
        let stated = || remark.split("could be").skip(1).filter_map(|it| it.trim().split([' ', ')']).next());
        let width = stated().find_map(words::width).unwrap_or(link.rate.width);
        let speed = stated().find_map(words::speed).unwrap_or(link.rate.speed);
        for end in [end, link.peer] {
            let port = health.ports.entry((topology.node(end.node).guid, end.port)).or_default();
            port.supported = Some(RateSet::only(Rate { width, speed }));
        }
    }
    health
}
