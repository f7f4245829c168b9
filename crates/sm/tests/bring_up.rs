//! The manager against the fabric's agents, joined by MADs alone.

#[path = "../../route/tests/graphs/mod.rs"]
mod graphs;

use std::time::Instant;

use graphs::{EDR, add, cable, rebuilt, with_lids};
use proptest::prelude::*;
use softib_fabric::{Fabric, PortId, PortStatus};
use softib_sm::{Engine, Error, Outcome, Phase, SubnetManager};
use softib_topo::{Node, NodeId, NodeKind, Topology};
use softib_wire::mad::{Mad, Method, Status};
use softib_wire::smp::{PkeyBlock, Smp, attribute};
use softib_wire::{Gid, Guid, Lid, Pkey, PortState};

fn bring_up(fabric: &mut Fabric, port: PortId) -> Result<Outcome, Error> {
    let mut manager = SubnetManager::new(Engine::Auto);
    let mut now = Instant::now();
    loop {
        while let Some(transmit) = manager.poll_transmit(now) {
            if let Some(response) = fabric.send_mad(port, transmit.dlid, &transmit.mad) {
                manager.handle_mad(&response);
            }
        }
        if let Some(outcome) = manager.poll_outcome() {
            return outcome;
        }
        // The fabric answers at once or never, so there is no need to wait for the deadline.
        now = manager.poll_timeout().unwrap_or(now);
        manager.handle_timeout(now);
    }
}

/// Sends a window of requests at a time through `carry`, and delivers the responses in reverse.
fn drive(mut carry: impl FnMut(&Mad) -> Vec<Mad>) -> (SubnetManager, Result<Outcome, Error>) {
    let mut manager = SubnetManager::new(Engine::Auto);
    let mut now = Instant::now();
    loop {
        let requests: Vec<_> = std::iter::from_fn(|| manager.poll_transmit(now)).collect();
        let responses: Vec<_> = requests.iter().flat_map(|request| carry(&request.mad)).collect();
        responses.iter().rev().for_each(|response| manager.handle_mad(response));
        if let Some(outcome) = manager.poll_outcome() {
            return (manager, outcome);
        }
        if requests.is_empty() {
            now = manager.poll_timeout().expect("the manager neither sends nor waits");
            manager.handle_timeout(now);
        }
    }
}

fn respond(fabric: &mut Fabric, mad: &Mad) -> Vec<Mad> {
    let first_switch = (0..).find_map(|node| fabric.view().port_id(NodeId(node), 0)).unwrap();
    fabric.send_mad(first_switch, Lid::PERMISSIVE, mad).into_iter().collect()
}

fn ports(fabric: &Fabric) -> Vec<PortStatus> {
    (0..fabric.view().port_count() as u32).map(|port| fabric.view().port(PortId(port))).collect()
}

/// Every link is Active, and each sender reaches every LID of its subnet. Large fabrics use a sample.
fn assert_up(fabric: &Fabric) {
    let view = fabric.view();
    let mut ends: Vec<_> =
        (0..).map(PortId).zip(ports(fabric)).filter(|(_, port)| port.state != PortState::Down).collect();
    assert!(ends.iter().all(|(_, port)| port.state == PortState::Active));
    ends.retain(|&(id, _)| view.pkey(id, 0).is_some());
    for &(from, sender) in ends.iter().step_by(ends.len() / 200 + 1) {
        assert_eq!((sender.gid_prefix, view.pkey(from, 0)), (Gid::DEFAULT_PREFIX, Some(Pkey::DEFAULT)));
        assert!(view.route(from, sender.sm_lid).is_ok());
        for &(to, receiver) in ends.iter().filter(|(_, receiver)| receiver.sm_lid == sender.sm_lid) {
            for lid in receiver.lid.block(receiver.lmc).unwrap() {
                assert_eq!(view.route(from, Lid(lid)).map(|route| route.to), Ok(to));
            }
        }
    }
}

/// Brings up a fabric of one subnet, and checks it.
fn up(topology: &Topology) -> Fabric {
    let mut fabric = Fabric::new(topology).unwrap();
    let [port] = fabric.manager_ports()[..] else { panic!("not one subnet") };
    let outcome = bring_up(&mut fabric, port).unwrap();
    let counts = (topology.count(NodeKind::Switch), topology.count(NodeKind::Adapter), topology.link_count());
    assert_eq!((outcome.switches, outcome.adapters, outcome.links), counts);
    assert_eq!((outcome.engine, outcome.retries), (Engine::UpDown, 0));
    assert_eq!(outcome.sm_lid, fabric.view().port(port).lid);
    assert!(ports(&fabric).iter().all(|port| port.lid == Lid(0) || port.sm_lid == outcome.sm_lid));
    assert_up(&fabric);
    fabric
}

fn failure(topology: &Topology) -> Error {
    let mut fabric = Fabric::new(topology).unwrap();
    let before = ports(&fabric);
    let error = bring_up(&mut fabric, PortId(0)).unwrap_err();
    assert_eq!(ports(&fabric), before);
    error
}

fn default_tree() -> Topology {
    softib_topo::build(softib_topo::DEFAULT_RECIPE).unwrap()
}

fn chain(length: usize) -> Topology {
    let mut topology = Topology::default();
    let switches: Vec<_> =
        (0..length).map(|n| add(&mut topology, NodeKind::Switch, 2, &format!("switch{n}"))).collect();
    switches.windows(2).for_each(|pair| cable(&mut topology, pair[0], pair[1], EDR));
    topology
}

/// One switch, with an adapter for each LID and LMC.
fn star(addresses: &[(u16, u8)]) -> Topology {
    let mut topology = Topology::default();
    let switch = add(&mut topology, NodeKind::Switch, 254, "switch");
    for (number, &(lid, lmc)) in (1..).zip(addresses) {
        let mut node = Node::new(NodeKind::Adapter, Guid(number << 16), 1, format!("node{number} hca0"));
        (node.ports[1].lid, node.ports[1].lmc) = (Some(Lid(lid)), lmc);
        let adapter = topology.add(node);
        cable(&mut topology, switch, adapter, EDR);
    }
    topology
}

#[test]
fn recipes_come_up() {
    for options in
        ["hosts=1", "hosts=16,radix=8", "hosts=100,radix=8,rate=xdr", "hosts=24,rails=2,ports=2,radix=16"]
    {
        up(&softib_topo::build(&format!("fat-tree:{options}")).unwrap());
    }
}

#[test]
fn real_clusters_come_up_with_their_lids() {
    let Some(shared) = std::env::var_os("SOFTIB_SHARED") else { return };
    for entry in std::path::Path::new(&shared).join("fabrics/ibnetdiscover").read_dir().unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        let mut fabric =
            Fabric::new(&softib_topo::read(&std::fs::read(path).unwrap()).unwrap().topology).unwrap();
        let before = ports(&fabric);
        for port in fabric.manager_ports() {
            bring_up(&mut fabric, port).unwrap();
        }
        assert_up(&fabric);
        for (before, after) in before.iter().zip(ports(&fabric)).filter(|(before, _)| before.lid != Lid(0)) {
            assert_eq!((before.lid, before.lmc), (after.lid, after.lmc));
        }
    }
}

#[test]
fn adapters_come_up_back_to_back() {
    let mut pair = Topology::default();
    let [left, right] = ["left", "right"].map(|name| add(&mut pair, NodeKind::Adapter, 2, name));
    cable(&mut pair, left, right, EDR);
    up(&pair);

    let mut looped = Topology::default();
    let adapter = add(&mut looped, NodeKind::Adapter, 2, "looped");
    cable(&mut looped, adapter, adapter, EDR);
    up(&looped);
}

#[test]
fn a_manager_on_an_adapter_finds_its_other_port() {
    let topology = softib_topo::build("fat-tree:hosts=8,ports=2,radix=8").unwrap();
    let (adapter, _) = topology.nodes().find(|(_, node)| node.kind == NodeKind::Adapter).unwrap();
    let mut fabric = Fabric::new(&topology).unwrap();
    let port = fabric.view().port_id(adapter, 2).unwrap();
    assert_eq!(bring_up(&mut fabric, port).unwrap().links, topology.link_count());
    assert_up(&fabric);
}

#[test]
fn a_second_manager_changes_nothing_but_a_stray_pkey() {
    let mut fabric = up(&chain(3));
    let (before, epoch) = (ports(&fabric), fabric.view().epoch());
    bring_up(&mut fabric, PortId(0)).unwrap();
    assert_eq!((ports(&fabric), fabric.view().epoch()), (before, epoch));

    let data = PkeyBlock { keys: [Pkey(1); 32] }.emit();
    fabric
        .send_mad(
            PortId(0),
            Lid(3),
            &Smp { data, ..Smp::request(Method::SET, attribute::PKEY_TABLE, 0) }.emit(),
        )
        .unwrap();
    bring_up(&mut fabric, PortId(0)).unwrap();
    assert_up(&fabric);
}

#[test]
fn sound_lids_are_kept_and_the_others_replaced() {
    let fabric = up(&star(&[(8, 2), (9, 0), (5, 1), (0, 0), (0xbfff, 0), (2, 0)]));
    let addresses: Vec<_> = ports(&fabric)[255..].iter().map(|port| (port.lid.0, port.lmc)).collect();
    assert_eq!(addresses, [(8, 2), (3, 0), (4, 0), (5, 0), (0xbfff, 0), (2, 0)]);
}

#[test]
fn a_subnet_holds_49151_lids() {
    let stars = |adapters: usize| {
        let mut topology = Topology::default();
        let hub = add(&mut topology, NodeKind::Switch, 254, "hub");
        let mut leaf = hub;
        for number in 0..adapters {
            if number % 253 == 0 {
                leaf = add(&mut topology, NodeKind::Switch, 254, "leaf");
                cable(&mut topology, hub, leaf, EDR);
            }
            let adapter = add(&mut topology, NodeKind::Adapter, 1, "");
            cable(&mut topology, leaf, adapter, EDR);
        }
        topology
    };
    let mut full = Fabric::new(&stars(49_151 - 195)).unwrap();
    assert_eq!(bring_up(&mut full, PortId(0)).unwrap().top_lid, Lid::MAX_UNICAST);
    assert!(matches!(failure(&stars(49_152 - 195)), Error::OutOfLids { limit: Lid::MAX_UNICAST, .. }));
    // The first 383 ports keep 128 LIDs each, which leaves too few for the others.
    let mut next = 0;
    let greedy = |node: &mut Node| {
        if node.kind == NodeKind::Adapter && next < 383 {
            next += 1;
            (node.ports[1].lid, node.ports[1].lmc) = (Some(Lid(next * 128)), 7);
        }
    };
    assert!(matches!(failure(&rebuilt(&stars(600), greedy, |_, _| true)), Error::OutOfLids { .. }));
}

#[test]
fn a_directed_route_reaches_63_hops() {
    up(&chain(64));
    let place = "switch63 (0x0000000000004000) port 2".to_owned();
    assert_eq!(failure(&chain(65)), Error::TooDeep { place });
}

#[test]
fn nodes_that_share_a_guid_are_refused() {
    let tree = default_tree();
    for kind in [NodeKind::Switch, NodeKind::Adapter] {
        let mut twins =
            tree.nodes().map(|(_, node)| node).filter(|node| node.kind == kind).map(|node| node.guid);
        let (guid, other) = (twins.next().unwrap(), twins.last().unwrap());
        let rename = |node: &mut Node| node.guid = if node.guid == other { guid } else { node.guid };
        let topology = rebuilt(&tree, rename, |_, _| true);
        let mut fabric = Fabric::new(&topology).unwrap();
        let error = drive(|mad| respond(&mut fabric, mad)).1.unwrap_err();
        assert!(matches!(error, Error::DuplicateGuid { guid: found, .. } if found == guid), "{error}");
    }
}

#[test]
fn a_port_with_no_cable_cannot_manage() {
    let mut topology = Topology::default();
    add(&mut topology, NodeKind::Adapter, 1, "alone");
    assert_eq!(failure(&topology), Error::NoLink { place: "alone (0x0000000000000100) port 1".to_owned() });
}

#[test]
fn a_silent_or_refusing_node_is_named() {
    let mut fabric = Fabric::new(&chain(3)).unwrap();
    let (manager, outcome) =
        drive(|mad| if Smp::parse(mad).hop_count == 2 { vec![] } else { respond(&mut fabric, mad) });
    assert_eq!((manager.phase(), manager.poll_timeout()), (Phase::Failed, None));
    let message = outcome.unwrap_err().to_string();
    assert!(message.starts_with("the node cabled to switch1 (0x0000000000000200) port "), "{message}");

    let (_, outcome) = drive(|mad| {
        let mut response = Smp::parse(&respond(&mut fabric, mad)[0]);
        if (response.attribute, response.hop_count) == (attribute::LINEAR_FORWARDING_TABLE, 2) {
            response.status = Status::UNSUPPORTED_ATTRIBUTE;
        }
        vec![response.emit()]
    });
    let message = outcome.unwrap_err().to_string();
    assert!(
        message.starts_with("switch2 (0x0000000000000300) port 0 refused a request to load its forw"),
        "{message}"
    );
}

proptest! {
    #![proptest_config(graphs::seeded(64))]

    #[test]
    fn random_fabrics_come_up(topology in graphs::connected(), lmc in proptest::option::of(0..3u8)) {
        up(&lmc.map_or_else(|| topology.clone(), |lmc| with_lids(&topology, lmc)));
    }

    #[test]
    fn discovery_finds_every_cable_and_its_rate(topology in graphs::connected()) {
        let cables = |topology: &Topology| {
            let ends = topology.nodes().flat_map(|(_, node)| node.links().map(|(port, link)| (node.guid, port, link)));
            ends.map(|(guid, port, link)| (guid, port, topology.node(link.peer.node).guid, link.peer.port, link.rate))
                .collect::<std::collections::BTreeSet<_>>()
        };
        let mut fabric = Fabric::new(&topology).unwrap();
        let (manager, _) = drive(|mad| respond(&mut fabric, mad));
        prop_assert_eq!(cables(manager.topology().unwrap()), cables(&topology));
    }

    #[test]
    fn lost_late_and_repeated_mads_change_nothing(topology in graphs::connected(), fates in any::<[u8; 251]>()) {
        let mut fabric = Fabric::new(&topology).unwrap();
        let (mut fates, mut held) = (fates.iter().cycle(), Vec::new());
        let (manager, outcome) = drive(|mad| match fates.next().unwrap() % 32 {
            0 => vec![],
            1 => respond(&mut fabric, mad).split_off(1),
            2 => std::mem::replace(&mut held, respond(&mut fabric, mad)),
            3 => respond(&mut fabric, mad).repeat(2),
            _ => respond(&mut fabric, mad),
        });
        prop_assert!(outcome.unwrap().retries > 0);
        prop_assert_eq!(manager.phase(), Phase::Up);
        assert_up(&fabric);
        prop_assert_eq!(ports(&fabric), ports(&up(&topology)));
    }
}

proptest! {
    #![proptest_config(graphs::seeded(500))]

    #[test]
    fn an_agent_that_lies_causes_no_panic_or_hang(lies in any::<[(u8, u8, u8); 12]>()) {
        let mut fabric = Fabric::new(&default_tree()).unwrap();
        let (manager, outcome) = drive(|mad| {
            let mut responses = respond(&mut fabric, mad);
            for response in &mut responses {
                let lies = lies.iter().filter(|&&(transaction, ..)| transaction == mad[15]);
                lies.for_each(|&(_, offset, byte)| response[64 + usize::from(offset % 40)] = byte);
            }
            responses
        });
        prop_assert_eq!(manager.phase(), if outcome.is_ok() { Phase::Up } else { Phase::Failed });
    }
}
