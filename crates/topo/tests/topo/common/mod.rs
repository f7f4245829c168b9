use std::collections::HashSet;

use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use softib_topo::{End, NodeId, Reading, Topology, read, write_scan};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x1b), failure_persistence: None, ..Config::default() }
}

/// What every form says of each cable, in an order that does not depend on the form.
pub fn cables(topology: &Topology) -> Vec<String> {
    let side = |end: End| {
        let (node, is_switch) = (topology.node(end.node), topology.is_switch(end.node));
        let lid = topology.port(if is_switch { End { port: 0, ..end } } else { end }).lid;
        let name = node.description.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        format!("{name} {:?} {}/{} {lid:?}", node.kind, end.port, node.links().count())
    };
    let describe = |(end, link): (End, softib_topo::Link)| {
        let mut sides = [side(end), side(link.peer)];
        sides.sort();
        format!("{} {}", sides.join(" - "), link.rate)
    };
    let mut cables: Vec<_> = topology.cables().map(describe).collect();
    cables.sort();
    cables
}

/// A file as people save or paste it.
pub fn respellings(text: &str) -> [(&'static str, String); 10] {
    [
        ("as it is", text.to_owned()),
        ("with CRLF and a BOM", format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        ("between prompts", format!("Our fabric: May\n[root@head ~]# cat fabric\n{text}[root@head ~]# ")),
        ("through pdsh", text.lines().map(|line| format!("head-1: {line}\n")).collect()),
        ("with blank lines", text.replace('\n', " \n\n  ")),
        ("with no last newline", text.trim_end().to_owned()),
        ("with tabs", text.replace(' ', "\t")),
        ("with wide spaces", text.replace([' ', '\t'], "   ")),
        ("in capitals", text.to_uppercase()),
        ("in small letters", text.to_lowercase()),
    ]
}

pub fn is_connected(topology: &Topology) -> bool {
    let (mut seen, mut pending) = (HashSet::from([NodeId(0)]), vec![NodeId(0)]);
    while let Some(id) = pending.pop() {
        pending
            .extend(topology.node(id).links().map(|(_, link)| link.peer.node).filter(|&id| seen.insert(id)));
    }
    seen.len() == topology.nodes().len()
}

pub fn reading(text: &str) -> Reading {
    read(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn write(topology: &Topology) -> String {
    let mut text = Vec::new();
    write_scan(topology, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// Each piece of damage is a place, a measure of how much is cut out there, and what is put in.
pub fn damaged(text: String, damage: Vec<(Index, usize, String)>) -> Vec<u8> {
    let mut bytes = text.into_bytes();
    for (at, removed, inserted) in damage {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..(start + removed * removed / 16).min(bytes.len()), inserted.bytes());
    }
    bytes
}
