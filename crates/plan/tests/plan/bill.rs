//! Bills of materials, and the designs that they are for.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use softib_plan::export::{Bill, Site};
use softib_plan::{Needs, designs};
use softib_route::Silent;
use softib_topo::{Topology, usual_radix};
use softib_wire::Rate;

use crate::common::{build, edited, faults, report};

struct Rows(Vec<csv::StringRecord>);

impl Rows {
    #[track_caller]
    fn of(topology: &Topology, site: Site) -> Self {
        let (bill, mut text) = (Bill::of(topology, site), Vec::new());
        assert_eq!(bill.warnings, [""; 0]);
        bill.write(&mut text).unwrap();
        Self(csv::Reader::from_reader(&text[..]).records().map(Result::unwrap).collect())
    }

    fn named<'a>(&'a self, part: &'a str, words: &'a str) -> impl Iterator<Item = &'a csv::StringRecord> {
        self.0.iter().filter(move |row| &row[0] == part && row[1].contains(words))
    }

    /// How many of a part there are whose type has these words.
    fn count(&self, part: &str, words: &str) -> usize {
        self.named(part, words).map(|row| row[4].parse::<usize>().unwrap()).sum()
    }
}

fn rows(recipe: &str) -> Rows {
    Rows::of(&build(recipe), Site::default())
}

/// Table 4 of the DGX H100 SuperPOD's reference architecture.
#[test]
fn superpods_have_nvidias_counts_of_switches_and_links() {
    for (hosts, expected) in [
        (31, [8, 4, 252, 256]),
        (63, [16, 8, 508, 512]),
        (95, [24, 16, 764, 768]),
        (127, [32, 16, 1020, 1024]),
    ] {
        let topology = build(&format!("rail-optimised:hosts={hosts},rate=ndr,managers=4"));
        let bill = Rows::of(&topology, Site::default());
        let parts =
            [("switch", "leaf"), ("switch", "spine"), ("link", "host to leaf"), ("link", "leaf to spine")];
        assert_eq!(parts.map(|(part, words)| bill.count(part, words)), expected, "{hosts} hosts");
    }
    assert_eq!(rows("rail-optimised:hosts=127").count("link", "host to leaf"), 1016);
}

#[test]
fn twin_port_cages_are_counted_apart_from_links() {
    let topology = build("rail-optimised:hosts=128");
    let bill = Rows::of(&topology, Site::default());
    assert_eq!([bill.count("cage", "switch twin"), bill.count("cage", "host single")], [48 * 32, 1024]);
    assert_eq!([bill.count("rack", "hosts"), bill.count("rack", "switches")], [32, 5]);
    assert_eq!(&bill.named("place", "").next().unwrap()[5], "row 1: node[1-4]");

    // Each of a host's cages leads to two leaves, and no cable has that shape.
    let dgx = Rows::of(&topology, Site { has_twin_port_hosts: true, ..Site::default() });
    assert_eq!([dgx.count("cage", "host twin"), dgx.count("cable", "splitter")], [512, 0]);
    assert!(dgx.count("transceiver", "twin-port") >= 1024 && dgx.count("transceiver", "single-port") == 0);
}

#[test]
fn split_ports_take_splitters() {
    let hdr = rows("fat-tree:hosts=200,rate=hdr,host-rate=hdr100");
    assert_eq!([hdr.count("cable", "passive copper splitter 1 to 2"), hdr.count("cable", "")], [100, 200]);
    assert_eq!(&hdr.named("switch", "leaf").next().unwrap()[5], "40 ports, set to split");
    assert_eq!(
        rows("fat-tree:hosts=32,rate=ndr200,split=yes").count("cable", "twin-port splitter 1 to 4"),
        8
    );
    assert_eq!(
        rows("fat-tree:hosts=32,rate=ndr").count("cable", "passive copper twin-port splitter 1 to 2"),
        16
    );
}

#[test]
fn longer_runs_turn_copper_into_optics() {
    let topology = build("fat-tree:hosts=648");
    let [near, far] =
        [None, Some(2)].map(|hosts_per_rack| Rows::of(&topology, Site { hosts_per_rack, ..Site::default() }));
    assert_eq!([near.count("rack", "hosts"), far.count("rack", "hosts")], [18, 324]);
    assert!(near.count("cable", "passive copper") >= 648 && far.count("cable", "passive copper") < 648 / 2);
    assert_eq!([near.count("cable", ""), far.count("cable", "")], [1296; 2]);

    let corridor = Site { hosts_per_rack: Some(1), racks_per_row: Some(1), ..Site::default() };
    let warnings = Bill::of(&build("fat-tree:hosts=200,rate=qdr"), corridor).warnings;
    assert!(warnings[0].contains("beyond the reach of every medium"), "{warnings:?}");
}

#[test]
fn planes_change_no_part_and_are_no_fault() {
    let recipe = "rail-optimised:hosts=12,rails=2,radix=12,rate=xdr";
    let mut planar = build(&format!("{recipe},planes=4"));
    let parts = |rows: Rows| Vec::from_iter(rows.0.iter().map(|row| Vec::from_iter(row).join(",")));
    let mut folded = parts(Rows::of(&planar, Site::default()));
    assert!(folded[0].ends_with("12 ports in 6 twin-port cages, in 4 planes"), "{folded:?}");
    folded.iter_mut().for_each(|row| *row = row.replace(", in 4 planes", ""));
    assert_eq!(folded, parts(rows(recipe)));

    planar.assign_lids();
    let checked = report(&planar);
    assert_eq!((faults(&checked), checked.routes.unreachable_pairs), (vec![], 0));
    assert!(checked.routes.ebb.unwrap() > 0.7);
}

#[test]
fn aggregation_nodes_are_not_bought() {
    let scan = edited(&build(""), &[("node16 hca0", "Mellanox Technologies Aggregation Node")]).topology;
    let bill = Rows::of(&scan, Site::default());
    assert_eq!([bill.count("adapter", ""), bill.count("link", ""), bill.count("cable", "")], [15, 31, 31]);
}

fn recipes(hosts: usize, rails: usize, [host_rate, uplink_rate]: [&str; 2]) -> Vec<String> {
    let [host_rate, uplink_rate] = [host_rate, uplink_rate].map(|name| Rate::from_name(name).unwrap());
    let radix = usual_radix(uplink_rate.speed);
    let needs = Needs { hosts, host_rate, uplink_rate, radix, rails, vls: 1, slot: None, prices: None };
    designs(needs, &Silent).unwrap().into_iter().map(|design| design.recipe).collect()
}

#[test]
fn a_design_is_left_out_only_if_another_has_its_cables() {
    for (hosts, rate, keys) in [(128, "ndr", "radix=64,rate=4xNDR"), (72, "xdr", "radix=144,rate=4xXDR")] {
        let listed = recipes(hosts, 8, [rate; 2]);
        for name in ["fat-tree", "rail-optimised"] {
            assert!(listed.contains(&format!("{name}:hosts={hosts},rails=8,{keys}")), "{listed:#?}");
        }
    }
    let one_switch = recipes(8, 1, ["edr"; 2]);
    assert_eq!(one_switch.iter().filter(|recipe| build(recipe).switches().count() == 1).count(), 1);
}

#[test]
fn designs_split_ports_where_links_are_narrow() {
    let switches = |rates, keys: &str| {
        let listed = recipes(80, 1, rates);
        build(listed.iter().find(|it| **it == format!("fat-tree:hosts=80,{keys}")).unwrap())
            .switches()
            .count()
    };
    assert_eq!(switches(["hdr100", "hdr"], "radix=40,rate=4xHDR,host-rate=2xHDR"), 1);
    assert_eq!(switches(["hdr100"; 2], "split=yes,radix=40,rate=2xHDR"), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 80, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_cage_in_use_gets_one_plug(
        name in select(&["fat-tree", "rail-optimised", "hyperx", "dragonfly+"][..]),
        hosts in 1..150usize,
        rates in select(&["rate=edr", "rate=hdr,host-rate=hdr100", "rate=ndr", "rate=ndr,host-rate=ndr200", "rate=xdr"][..]),
        hosts_per_rack in proptest::option::of(1..20usize),
    ) {
        let topology = build(&format!("{name}:hosts={hosts},{rates}"));
        let bill = Rows::of(&topology, Site { hosts_per_rack, ..Site::default() });
        let plugs = |ends: usize| bill.count("cable", &format!("1 to {ends}")) * (ends - 1);
        let most = bill.count("transceiver", "") + 2 * bill.count("cable", "") + plugs(2) + plugs(4);
        // Only the last splitter on a switch can have ends to spare.
        let (cages, spare) = (bill.count("cage", ""), 3 * topology.switches().count());
        prop_assert!((cages..=cages + spare).contains(&most), "{} plugs for {} cages", most, cages);
        prop_assert_eq!(bill.count("link", ""), topology.link_count());
        prop_assert_eq!(bill.count("rack", ""), bill.named("place", "").count());
    }
}
