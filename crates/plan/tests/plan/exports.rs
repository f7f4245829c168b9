//! What each export holds. `tests/plan` has other programs read them.

use crate::common::{build, edited, recabled};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use softib_plan::export::{Format, is_json, made_up_names, read_json};
use softib_topo::Topology;

fn written(format: Format, topology: &Topology) -> String {
    let mut text = Vec::new();
    format.write(topology, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn slurm(topology: &Topology) -> Vec<String> {
    written(Format::Slurm, topology).lines().skip(1).map(|line| line.replace("SwitchName=", "")).collect()
}

#[test]
fn slurm_gets_each_host_once_under_one_top() {
    assert_eq!(
        slurm(&build("rail-optimised:hosts=40")),
        ["leaf1 Nodes=node[1-32]", "leaf9 Nodes=node[33-40]", "spine1 Switches=leaf[1,9]"]
    );
    assert_eq!(
        slurm(&build("mesh:dims=2,hosts=3")),
        ["switch1 Nodes=node[1-2]", "switch2 Nodes=node3", "fabric Switches=switch[1-2]"]
    );
    assert_eq!(
        slurm(&build("fat-tree:hosts=8,radix=4,levels=3"))[4..],
        ["spine1 Switches=leaf[1-2]", "spine3 Switches=leaf[3-4]", "core1 Switches=spine[1,3]"]
    );
    let on_spine = recabled("fat-tree", &["node16:1"], &[("node16:1", "spine1:30", "edr")]);
    assert_eq!(
        slurm(&on_spine)[4..],
        ["spine1-hosts Nodes=node16", "spine1 Switches=leaf[1-4],spine1-hosts"]
    );
}

#[test]
fn slurms_yaml_has_the_same_tree() {
    let text = written(Format::SlurmYaml, &build("rail-optimised:hosts=40"));
    let expected = r#"---
- topology: infiniband
  cluster_default: true
  tree:
    switches:
      - switch: "leaf1"
        nodes: "node[1-32]"
      - switch: "leaf9"
        nodes: "node[33-40]"
      - switch: "spine1"
        children: "leaf[1,9]"
"#;
    assert_eq!(text.split_once('\n').unwrap().1, expected);
}

#[test]
fn names_that_no_description_has_are_reported() {
    assert_eq!(made_up_names(&build("")), None);
    let edits = [("node2 hca0", "MT4123 ConnectX6 Mellanox Technologies"), ("node3 hca0", "gpu 3 hca0")];
    let warning = made_up_names(&edited(&build(""), &edits).topology).unwrap();
    assert!(warning.contains("2 hosts") && warning.contains("gpu-3 and host-0002c90000020000"), "{warning}");
}

#[test]
fn the_cable_list_runs_upwards_from_the_hosts() {
    let text = written(Format::Cables, &edited(&build(""), &[("\"leaf4\"", "\"=1+2, \"x\"\"")]).topology);
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(
        lines[..2],
        [
            "from,from_port,from_guid,to,to_port,to_guid,rate",
            "node1 hca0,1,0x0002c90000010000,leaf1,1,0x0002c90100010000,4xEDR"
        ]
    );
    assert_eq!(lines.len(), 33);
    assert!(lines[16].contains(",\"'=1+2, \"\"x\"\"\",4,"), "{}", lines[16]);
}

#[test]
fn a_picture_names_a_few_hosts_and_groups_many_switches() {
    let small = written(Format::Svg, &build(""));
    assert!(
        ["node1", "node16", "leaf4", "spine2"].iter().all(|name| small.contains(&format!(">{name}</text>")))
    );
    let large = written(Format::Svg, &build("fat-tree:hosts=3456,radix=24"));
    assert_eq!(
        (large.matches("class=\"switch\"").count(), large.matches("class=\"group\"").count()),
        (720, 24 + 24 + 12)
    );
}

#[test]
fn json_that_is_not_whole_says_why() {
    let text = written(Format::Json, &build(""));
    for (text, expected) in [
        (text[..text.len() / 2].to_owned(), "the file is cut short"),
        (text.replace("\"version\": 1", "\"version\": 2"), "version 2 of the format"),
        (text.replacen("\"to_port\": 1", "\"to_port\": 9", 1), "links[0]: the node has no port 9"),
        (text.replacen("\"id\": 1,", "\"id\": 0,", 1), "nodes[1]: another node has the id 0"),
        (
            format!("title\n\n{}", text.replacen("\"switch\"", "\"hub\"", 1)),
            "line 9, column 19: unknown variant `hub`",
        ),
    ] {
        let message = read_json(text.as_bytes()).unwrap_err().to_string();
        assert!(is_json(text.as_bytes()) && message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_recipe_with_failed_links_is_checked_and_exported(
        name in select(softib_topo::recipe_names()),
        hosts in 1..50usize,
        failures in prop::collection::vec(any::<Index>(), 0..30),
    ) {
        let mut topology = build(&format!("{name}:hosts={hosts},radix=16"));
        let ends: Vec<_> = topology.cables().map(|(end, _)| end).collect();
        failures.iter().for_each(|failure| _ = topology.disconnect(*failure.get(&ends)));
        topology.assign_lids();
        let report = crate::common::report(&topology);
        prop_assert!(!report.routes.credit_loop && (report.routes.unreachable_pairs == 0 || report.has_fault()));
        prop_assert!(Format::ALL.iter().all(|&format| !written(format, &topology).contains("NaN")));
        let saved = format!("\u{feff}$ softib export\r\n{}$ ", written(Format::Json, &topology).replace('\n', "\r\n"));
        prop_assert_eq!(read_json(saved.as_bytes()).unwrap(), topology);
    }
}
