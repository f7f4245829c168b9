//! Routes on trees whose cables differ in rate, judged by a simulated all-to-all.

use fastrand::Rng;
use softib_route::Engine;
use softib_topo::{End, Node, NodeId, NodeKind, Topology};
use softib_wire::{Guid, Rate};

use crate::Lab;

/// Fastest first.
const RATES: [&str; 8] = ["HDR", "EDR", "FDR", "FDR10", "QDR", "1xEDR", "DDR", "1xSDR"];

fn rate(name: &str) -> Rate {
    Rate::from_name(name).unwrap()
}

fn all_to_all(topology: &Topology, engine: Engine) -> f64 {
    Lab::on(topology.clone(), engine, 1).pattern("alltoall", 128 << 10).bus_gbps.unwrap()
}

#[derive(Default)]
struct Tree {
    topology: Topology,
    /// The switches above the leaves.
    upper: Vec<NodeId>,
}

impl Tree {
    /// Two tiers or three, with any oversubscription.
    fn random(random: &mut Rng, rate: Rate) -> Self {
        let (mut tree, pods) = (Self::default(), random.usize(1..4));
        let [leaves, spines, hosts, cables, cores] = match pods {
            1 => [2..7, 1..5, 2..9, 1..3, 0..1],
            _ => [2..4, 1..4, 2..5, 1..2, 1..3],
        }
        .map(|range| random.usize(range));
        let planes: Vec<_> = (0..spines).map(|_| tree.add(NodeKind::Switch, cores, &[], rate)).collect();
        tree.upper = planes.concat();
        for _ in 0..pods {
            let spines: Vec<_> =
                planes.iter().flat_map(|cores| tree.add(NodeKind::Switch, 1, cores, rate)).collect();
            for leaf in tree.add(NodeKind::Switch, leaves, &spines.repeat(cables), rate) {
                tree.add(NodeKind::Adapter, hosts, &[leaf], rate);
            }
            tree.upper.extend(spines);
        }
        tree
    }

    /// Adds nodes, each with a cable to all of `peers`.
    fn add(&mut self, kind: NodeKind, count: usize, peers: &[NodeId], rate: Rate) -> Vec<NodeId> {
        let add = |_| {
            let (number, ports) =
                (self.topology.nodes().len() as u64 + 1, if kind == NodeKind::Switch { 64 } else { 1 });
            let node = self.topology.add(Node::new(kind, Guid(number << 8), ports, format!("n{number}")));
            peers.iter().for_each(|&peer| self.cable([node, peer], rate));
            node
        };
        (0..count).map(add).collect()
    }

    fn cable(&mut self, nodes: [NodeId; 2], rate: Rate) {
        let is_free = |&end: &End| self.topology.port(end).link.is_none();
        let [a, b] = nodes.map(|node| (1..).map(|port| End { node, port }).find(is_free).unwrap());
        self.topology.connect(a, b, rate).unwrap();
    }

    /// Adds a cable beside another, a cable anywhere, or a twin of a switch above the leaves.
    fn extend(&mut self, random: &mut Rng, rate: Rate) {
        let like = *random.choice(&self.upper).unwrap();
        let peers: Vec<_> = self.topology.trunks(like).map(|(_, link)| link.peer.node).collect();
        match random.usize(0..4) {
            0 => self.cable([like, *random.choice(&peers).unwrap()], rate),
            1 => {
                let mut switches: Vec<_> = self.topology.switches().collect();
                random.shuffle(&mut switches);
                self.cable([switches[0], switches[1]], rate);
            }
            _ => drop(self.add(NodeKind::Switch, 1, &peers, rate)),
        }
    }
}

/// Each addition is slower than every cable before it.
#[test]
fn a_slower_cable_or_switch_never_slows_an_all_to_all() {
    let engines = [Engine::Auto, Engine::FatTree, Engine::UpDown, Engine::MinHop, Engine::Acyclic];
    let seeds = std::env::var("PROPTEST_CASES").map_or(100, |cases| cases.parse().unwrap());
    let (mut gains, mut losses) = (0, Vec::new());
    for (seed, engine) in (0..seeds).zip(engines.into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let mut class = random.usize(0..3);
        let mut tree = Tree::random(&mut random, rate(RATES[class]));
        let mut before = all_to_all(&tree.topology, engine);
        for step in 0..2 {
            class = if random.bool() { class + 1 } else { random.usize(class + 1..RATES.len() - 1 + step) };
            tree.extend(&mut random, rate(RATES[class]));
            let after = all_to_all(&tree.topology, engine);
            gains += u64::from(after > 1.1 * before);
            losses.extend((after < 0.98 * before).then_some((seed, step, engine, before, after)));
            before = after;
        }
    }
    assert_eq!(losses, []);
    assert!(gains > seeds / 20, "slow cables were of use only {gains} times");
}

#[test]
fn a_slow_spine_is_used_as_far_as_it_helps() {
    let (mut tree, fast) = (Tree::default(), rate("HDR"));
    let spine = tree.add(NodeKind::Switch, 1, &[], fast);
    let leaves = tree.add(NodeKind::Switch, 4, &spine.repeat(2), fast);
    leaves.iter().for_each(|&leaf| drop(tree.add(NodeKind::Adapter, 6, &[leaf], fast)));
    let alone = all_to_all(&tree.topology, Engine::Auto);
    tree.add(NodeKind::Switch, 1, &leaves.repeat(2), rate("EDR"));
    for engine in [Engine::Auto, Engine::FatTree, Engine::UpDown, Engine::MinHop, Engine::Acyclic] {
        // The uplinks carry half as much again. Equal shares of the routes would gain nothing.
        let gain = all_to_all(&tree.topology, engine) / alone;
        assert!(gain > 1.3, "{engine}: {gain}");
    }
}

#[test]
fn a_slow_short_cut_does_not_cost_the_use_of_a_slow_spine() {
    let (mut tree, fast, slow) = (Tree::default(), rate("EDR"), rate("FDR"));
    let spine = tree.add(NodeKind::Switch, 1, &[], fast);
    let leaves = tree.add(NodeKind::Switch, 6, &spine.repeat(2), fast);
    leaves.iter().for_each(|&leaf| drop(tree.add(NodeKind::Adapter, 3, &[leaf], fast)));
    tree.add(NodeKind::Switch, 1, &leaves.repeat(2), slow);
    let before = all_to_all(&tree.topology, Engine::Auto);
    tree.cable([leaves[1], leaves[4]], slow);
    assert!(all_to_all(&tree.topology, Engine::Auto) >= 0.98 * before);
}
