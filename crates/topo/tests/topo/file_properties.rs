//! Random fabrics, printed as ibnetdiscover would, and then read whole, cut or damaged.

use crate::common::{damaged, write};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use softib_topo::{End, Hosts, Node, NodeId, NodeKind, Topology, build, read};
use softib_wire::{Guid, Lid, Rate, Speed, Width};

/// Any cabling at all: loops, adapters back to back, nodes with no cable.
fn fabrics(description: &'static str) -> impl Strategy<Value = Topology> {
    let node = (any::<bool>(), 1..6u8, description, any::<u16>(), 0..3u8);
    let cable = (any::<[Index; 4]>(), select(&Width::ALL[..]), select(&Speed::ALL[..]));
    (prop::collection::vec(node, 1..10), prop::collection::vec(cable, 0..30)).prop_map(|(nodes, cables)| {
        let (mut cabled, mut lmcs) = (Topology::default(), Vec::new());
        for (number, (is_switch, ports, description, device_id, lmc)) in (1..).zip(nodes) {
            let kind = if is_switch { NodeKind::Switch } else { NodeKind::Adapter };
            cabled.add(Node {
                device_id,
                vendor_id: 0x2c9,
                ..Node::new(kind, Guid(number << 16), ports, description)
            });
            lmcs.push(lmc);
        }
        for ([a, a_port, b, b_port], width, speed) in cables {
            let end = |node: Index, port: Index| {
                let node = NodeId(node.index(lmcs.len()) as u32);
                End { node, port: 1 + port.index(cabled.node(node).port_count().into()) as u8 }
            };
            // A cable to a port that is taken is left out.
            cabled.connect(end(a, a_port), end(b, b_port), Rate { width, speed }).ok();
        }

        let (mut topology, mut lids) = (Topology::default(), (4..).step_by(4).map(Lid));
        for ((_, node), lmc) in cabled.nodes().zip(lmcs) {
            let mut node = node.clone();
            match node.kind {
                NodeKind::Switch => node.ports[0].lid = lids.next(),
                NodeKind::Adapter => (node.ports.iter_mut().filter(|port| port.link.is_some()))
                    .for_each(|port| (port.lid, port.lmc) = (lids.next(), lmc)),
            }
            topology.add(node);
        }
        topology
    })
}

const ANY_DESCRIPTION: &str = "([ \"#=\\[\\]()é]|lid 3|lmc 9|4xEDR|w=0|[a-z]){0,8}";

proptest! {
    #![proptest_config(crate::common::seeded(400))]

    #[test]
    fn a_printed_fabric_reads_back(topology in fabrics(ANY_DESCRIPTION)) {
        let reading = read(write(&topology).as_bytes()).unwrap();
        prop_assert_eq!(reading.topology, topology);
        prop_assert_eq!(reading.warnings, [""; 0]);
    }

    #[test]
    fn a_cut_tree_is_refused_or_whole(hosts in 1..30usize, at: Index) {
        let topology = build(&format!("fat-tree:hosts={hosts},radix=6,ports={}", 1 + usize::from(hosts < 10))).unwrap();
        let text = write(&topology);
        let first_cable = text.find('[').unwrap() + 1;
        match read(&text.as_bytes()[..first_cable + at.index(text.len() - first_cable)]) {
            Ok(reading) => prop_assert_eq!(reading.topology, topology),
            Err(error) => prop_assert!(error.to_string().contains("cut short"), "{}", error),
        }
    }

    #[test]
    fn damage_never_panics(
        topology in fabrics(ANY_DESCRIPTION),
        damage in prop::collection::vec((any::<Index>(), 0..40usize, "[\\]\\[\"#()=x0-9f\n\r\\x00\\x1bé-]{0,3}"), 1..4),
        keep: Option<Index>,
    ) {
        let mut bytes = damaged(write(&topology), damage);
        bytes.truncate(keep.map_or(bytes.len(), |keep| keep.index(bytes.len() + 1)));
        let messages = match read(&bytes) {
            Ok(reading) => {
                prop_assert!(Hosts::of(&reading.topology).len() <= reading.topology.count(NodeKind::Adapter));
                reading.warnings
            }
            Err(error) => vec![error.to_string()],
        };
        prop_assert!(!messages.concat().contains(char::is_control));
    }
}
