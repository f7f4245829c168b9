//! `saquery`: whole tables, most of them longer than a MAD.

use crate::support::cabling::Cabling;
use crate::support::printed::{between, count, field, fields, number, sorted};
use crate::support::subnet::{CLUSTER, Manager, Setup, Subnet};

under_either_manager!(tables_describe_the_twin, paths_have_the_slowest_rate, long_tables_come_whole);

/// The named numbers of each record, in order.
fn rows<const N: usize>(subnet: &Subnet, query: &str, names: [&str; N]) -> Vec<[u64; N]> {
    // Not `tool`: saquery warns of the blanks that OpenSM gives for a port that is down.
    let table = subnet.attempt_on(&subnet.hosts[0], &format!("saquery -t 20000 {query}")).success().stdout;
    let columns = names.map(|name| fields(&table, name));
    assert!(columns.iter().all(|column| column.len() == columns[0].len()), "{table}");
    sorted((0..columns[0].len()).map(|row| columns.each_ref().map(|column| number(column[row]))))
}

fn assert_nodes_and_links(subnet: &Subnet, cabling: &Cabling) {
    let nodes = cabling.end_ports().map(|(node, _, at)| [at.lid, node.guid, at.guid, node.ports]);
    assert_eq!(rows(subnet, "NR", ["lid", "node_guid", "port_guid", "num_ports"]), sorted(nodes));

    let links = cabling.cables().map(|(node, port, cable)| {
        let far_lid = cabling.0[&cable.peer].address(cable.peer_port).lid;
        [node.address(port).lid, port, cable.peer_port, far_lid]
    });
    assert_eq!(rows(subnet, "LR", ["FromLID", "FromPort", "ToPort", "ToLID"]), sorted(links));
}

fn tables_describe_the_twin(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    assert_nodes_and_links(&subnet, &cabling);
    let descriptions = cabling.end_ports().map(|(node, ..)| node.description.as_str());
    assert_eq!(sorted(fields(&subnet.tool("saquery NR"), "NodeDescription")), sorted(descriptions));

    let end_ports = cabling.end_ports().map(|(_, port, address)| [address.lid, port]);
    let external = cabling.switches().flat_map(|node| (1..=node.ports).map(|port| [node.lid(), port]));
    assert_eq!(rows(&subnet, "PIR", ["EndPortLid", "PortNum"]), sorted(end_ports.chain(external)));

    let switches = sorted(cabling.switches().map(|switch| switch.lid()));
    assert_eq!(rows(&subnet, "SWIR", ["LID"]).concat(), switches);
    // The highest LID is 200, in the fourth block of 64.
    let blocks = switches.iter().flat_map(|&lid| (0..4).map(move |block| [lid, block]));
    assert_eq!(rows(&subnet, "LFTR", ["LID", "Block"]), sorted(blocks));

    let sm_lid = number(between(&subnet.tool("sminfo"), "sm lid ", " "));
    assert_eq!(rows(&subnet, "SMIR", ["LID", "Priority", "SMState"]), [[sm_lid, 0, 3]]);
    assert_eq!(rows(&subnet, "-s", ["EndPortLid"]), [[sm_lid]]);
    assert!(rows(&subnet, "NR 150", ["lid"]).is_empty());

    let groups = subnet.tool("saquery MCMR");
    assert_eq!(field(&groups, "MGID"), "ff12:401b:ffff::ffff:ffff", "IPoIB's broadcast group");
    assert_eq!(["mlid", "pkey", "qkey"].map(|name| count(&groups, name)), [0xc000, 0xffff, 0xb1b]);
}

fn paths_have_the_slowest_rate(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    let (exactly, gbps_2_5, gbps_40, gbps_100) = (0x80, 2, 7, 16);
    for (from, to, rate) in [("yew", "birch", gbps_100), ("elm", "fir", gbps_2_5), ("yew", "cedar", gbps_100)]
    {
        let [from, to] = [from, to].map(|name| cabling.node(name).lid());
        let path =
            rows(&subnet, &format!("--src-to-dst {from}:{to}"), ["slid", "dlid", "pkey", "sl", "rate"]);
        assert_eq!(path, [[from, to, 0xffff, 0, exactly | rate]]);
    }
    let (from, to) = (cabling.node("cedar").address(2).lid, cabling.node("elm").lid());
    assert_eq!(rows(&subnet, &format!("--src-to-dst {from}:{to}"), ["rate"]), [[exactly | gbps_40]]);
}

fn long_tables_come_whole(manager: Manager) {
    let subnet =
        Subnet::with(manager, Setup { fabric: Some("fat-tree:hosts=128,radix=16"), ..Setup::default() });
    let cabling = subnet.discover();
    assert_eq!((cabling.adapters().count(), cabling.switches().count()), (128, 24));
    assert_nodes_and_links(&subnet, &cabling);

    // A path for every pair is well over a megabyte.
    let lids = sorted(cabling.end_ports().map(|(_, _, address)| address.lid));
    let paths = rows(&subnet, "PR", ["slid", "dlid"]);
    for from in cabling.adapters().map(|adapter| adapter.lid()) {
        let reached = paths.iter().filter(|[slid, _]| *slid == from).map(|[_, dlid]| *dlid);
        assert_eq!(Vec::from_iter(reached), lids, "paths from LID {from}");
    }
}
