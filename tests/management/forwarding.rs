//! Forwarding tables: OpenSM's engines load them, the diagnostics read them, and data obeys them.

use std::collections::BTreeMap;

use crate::management::programs::{assert_delivered, assert_lost, perftest, play};
use crate::support::cabling::{Cabling, Node};
use crate::support::printed::{assert_has, between, count, number, sorted};
use crate::support::shared;
use crate::support::subnet::{CLUSTER, Manager, Setup, Subnet};

under_either_manager!(the_diagnostics_agree_on_every_route, a_wrong_entry_stops_the_traffic_that_uses_it);

/// Each switch's output port for each LID, by the switch's GUID.
#[derive(Debug, PartialEq)]
pub struct Tables(BTreeMap<u64, BTreeMap<u64, u64>>);

impl Tables {
    pub fn read(subnet: &Subnet) -> Self {
        Self::parse(&subnet.tool("dump_fts"))
    }

    fn parse(dump: &str) -> Self {
        let table = |text: &str| {
            let rows = text.lines().filter(|line| line.starts_with("0x"));
            let entries = rows.map(|row| (number(&row[..6]), number(&row[7..10])));
            (number(between(text, " guid ", " ")), entries.collect())
        };
        Self(dump.split("Unicast lids").skip(1).map(table).collect())
    }

    /// The switches and output ports that lead from a switch to a LID.
    #[track_caller]
    pub fn route<'a>(&self, cabling: &'a Cabling, from: &'a Node, lid: u64) -> Vec<(&'a Node, u64)> {
        let (mut at, mut entered, mut hops) = (from, 0, vec![]);
        while at.is_switch {
            let port = self.0[&at.guid].get(&lid).copied();
            let port = port.unwrap_or_else(|| panic!("{} has no entry for LID {lid}", at.description));
            hops.push((at, port));
            assert!(hops.len() <= self.0.len(), "the route from {} to LID {lid} loops", from.description);
            if port == 0 {
                break;
            }
            (at, entered) = (&cabling.0[&at.cables[&port].peer], at.cables[&port].peer_port);
        }
        assert_eq!(at.address(entered).lid, lid, "the route from {} ends elsewhere", from.description);
        hops
    }

    /// Some engines leave out routes between switches, which carry no data.
    #[track_caller]
    pub fn assert_hosts_reach_everything(&self, cabling: &Cabling) {
        for leaf in cabling.adapters().flat_map(|adapter| adapter.cables.values()) {
            for (_, _, address) in cabling.end_ports() {
                self.route(cabling, &cabling.0[&leaf.peer], address.lid);
            }
        }
    }
}

/// perftest's bytes must leave by the ports that the tables name, and by no other.
fn assert_perftest_follows_the_tables(subnet: &Subnet, [client, server]: [&str; 2]) {
    let (size, messages) = (65_536, 100);
    let (cabling, tables) = (subnet.discover(), Tables::read(subnet));
    tables.assert_hosts_reach_everything(&cabling);
    perftest(subnet, [client, server], "ib_write_bw", size, messages);

    let route = tables.route(&cabling, cabling.socket_of(client).0, cabling.node(server).lid());
    assert_eq!(route.len(), 3, "{client} and {server} are on different leaves");
    let busy =
        subnet.counters().into_iter().filter(|port| port.is_switch() && port.xmit_bytes >= size * messages);
    assert_eq!(
        sorted(busy.map(|port| (number(&port.guid), port.port))),
        sorted(route.iter().map(|&(switch, port)| (switch.guid, port)))
    );
}

fn opensm_routes_with(engine: &str, more_config: &str) {
    let config = format!("routing_engine {engine}\n{more_config}");
    let subnet = Subnet::with(Manager::OpenSm, Setup { config: &config, ..Setup::default() });
    let opensm = subnet.opensm.as_ref().unwrap();
    // An engine that declines leaves the work to minhop, and the subnet still comes up.
    assert_has(&opensm.log(), &[&format!(" {engine} tables configured on all switches")]);
    opensm.assert_no_errors();
    assert_eq!(subnet.status()["subnet_up"], true);
    assert_perftest_follows_the_tables(&subnet, ["node1", "node9"]);
}

#[test]
fn opensm_routes_with_minhop() {
    opensm_routes_with("minhop", "");
}

#[test]
fn opensm_routes_with_updn() {
    opensm_routes_with("updn", "");
}

#[test]
fn opensm_routes_with_ftree() {
    opensm_routes_with("ftree", "");
}

#[test]
fn opensm_routes_with_dfsssp() {
    // It spreads its routes over virtual lanes.
    opensm_routes_with("dfsssp", "qos TRUE");
}

#[test]
fn opensm_brings_up_a_real_cluster() {
    let Some(file) = shared::cluster("sx6036-fdr10-qdr.txt") else { return };
    let subnet = Subnet::twin(Manager::OpenSm, &file);
    subnet.opensm.as_ref().unwrap().assert_no_errors();
    assert_eq!(subnet.tool("iblinkinfo -l").matches("Active/").count(), 2 * 192);
    assert_perftest_follows_the_tables(&subnet, ["stage1", "stage114"]);
}

fn the_diagnostics_agree_on_every_route(manager: Manager) {
    let (subnet, cabling) = (Subnet::twin(manager, CLUSTER), Cabling::read(CLUSTER));
    let tables = Tables::read(&subnet);
    tables.assert_hosts_reach_everything(&cabling);

    let one_by_one: String =
        cabling.switches().map(|it| subnet.tool(&format!("ibroute {}", it.lid()))).collect();
    assert_eq!(Tables::parse(&one_by_one), tables);
    for (node, _, address) in cabling.end_ports() {
        assert_has(&one_by_one, &[&format!("portguid {:#018x}: '{}')", address.guid, node.description)]);
    }

    for (node, _, address) in cabling.end_ports().filter(|(node, ..)| !node.is_switch) {
        let trace = subnet.tool(&format!("ibtracert {} {}", cabling.node("elm").lid(), address.lid));
        let hops = trace.lines().filter(|line| line.contains("->")).skip(1);
        let ports: Vec<_> = hops.map(|hop| number(between(hop, "[", "]"))).collect();
        let route = tables.route(&cabling, cabling.socket_of("elm").0, address.lid);
        if node.name() != "elm" {
            assert_eq!(ports, Vec::from_iter(route.iter().map(|&(_, port)| port)), "{trace}");
        }
        assert_has(trace.lines().last().unwrap(), &[&format!("\"{}\"", node.description)]);
    }
}

fn a_wrong_entry_stops_the_traffic_that_uses_it(manager: Manager) {
    // With no sweeps, the manager does not mend the entry.
    let subnet = Subnet::with(manager, Setup { config: "sweep_interval 0", ..Setup::default() });
    let (cabling, tables) = (subnet.discover(), Tables::read(&subnet));
    let (lid, (leaf, bystanders_port)) = (cabling.node("node9").lid(), cabling.socket_of("node2"));
    let [(_, uplink), (spine, downlink), _] = tables.route(&cabling, leaf, lid)[..] else { panic!() };
    let set_entry = |switch: &Node, port: u64| {
        let (switch, block, offset) = (switch.lid(), lid / 64, lid % 64);
        let settings = format!("LID={switch} ATTRIBUTE=0x19 MODIFIER={block} OFFSET={offset} VALUE={port}");
        play(&subnet, "set_byte", "rc", &settings);
    };

    // To the wrong host, and to nowhere.
    for wrong in [bystanders_port, 255] {
        set_entry(leaf, wrong);
        assert_lost(&subnet, ["node1", "node9"], "");
    }
    let counters = subnet.tool(&format!("perfquery {} {}", leaf.lid(), cabling.socket_of("node1").1));
    assert!(count(&counters, "PortRcvSwitchRelayErrors") > 0, "{counters}");
    assert_delivered(&subnet, ["node1", "node10"], "");
    assert_delivered(&subnet, ["node5", "node9"], "");
    set_entry(leaf, uplink);
    assert_delivered(&subnet, ["node1", "node9"], "");

    // Back where it came from.
    set_entry(spine, leaf.cables[&uplink].peer_port);
    assert_lost(&subnet, ["node1", "node9"], "");
    set_entry(spine, downlink);
    assert_delivered(&subnet, ["node1", "node9"], "");
}
