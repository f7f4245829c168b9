//! Traffic files and htsim's matrices.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_sim::traffic::{Recorded, write_recording};
use softib_wire::Sl;

use crate::{Lab, assert_near};

const TREE: &str = "fat-tree:hosts=16,hosts-per-leaf=4";
const FILE: &str = "softib-traffic 1\n# A comment\nask node1 node9 64 at=5\nwork wait after=ask delay=20us\nreply node9 node1 1M after=work\n\
    next node1 node2 0 after-ack=ask\nbeside 3 4 1K after-start=ask,reply delay=1500ns\n";
const MATRIX: &str = "Nodes 16\nConnections 3\nTriggers 1\n0->9 id 1 start 2000000 size 2000000 send_done_trigger 1\n\
    9->0 id 2 trigger 1 size 64\n3->4 id 3 start 0 size 4096\ntrigger id 1 oneshot\n";

#[test]
fn messages_wait_as_the_file_says() {
    let lab = Lab::new(TREE);
    let (starts, ends) = (lab.figures(FILE, "start_us"), lab.figures(FILE, "end_us"));
    assert_near(starts[0], 5.0, 1e-9);
    assert_near(starts[1], ends[0] + 20.0, 1e-9);
    assert!(starts[2] > ends[0] && starts[2] < ends[0] + 1.0, "the acknowledgement has to come back");
    assert_near(starts[3], starts[1] + 1.5, 1e-9);
    assert_near(Lab::new(TREE).with("compute-scale=0.5").figures(FILE, "start_us")[1], ends[0] + 10.0, 1e-9);
}

#[test]
fn a_matrix_has_its_times_and_triggers() {
    let lab = Lab::new(TREE);
    let workload = lab.read(MATRIX).unwrap();
    assert_eq!(lab.column(&workload, "to"), ["node10", "node1", "node5"]);
    let (starts, ends) = (lab.figures(MATRIX, "start_us"), lab.figures(MATRIX, "end_us"));
    assert_eq!((starts[0], starts[2]), (2.0, 0.0));
    assert!(starts[1] > ends[0] && starts[1] < ends[0] + 1.0);
}

#[test]
fn files_read_the_same_as_people_save_them() {
    let lab = Lab::new(TREE);
    for file in [FILE, MATRIX] {
        let variants = [
            file.replace('\n', "\r\n"),
            format!("\u{feff}{file}"),
            format!("$ cat traffic\n{file}"),
            file.replace('\n', " \n\n\t").replace(' ', " \t"),
            file.replace('=', " = ").replace(',', ", ").replace("->", " -> "),
            file.to_uppercase(),
            file.trim_end().to_owned(),
        ];
        variants.iter().for_each(|variant| assert_eq!(lab.file(variant), lab.file(file), "{variant}"));
    }
}

#[test]
fn a_bad_file_gets_its_line_and_cause() {
    let lab = Lab::new(TREE);
    for (file, line, cause) in [
        ("a node1 node2 1\nb node1 node99 1", 2, "node99"),
        ("\n\na node1 node2 big", 3, "no size"),
        ("a node1 node2 -1", 1, "no size"),
        ("a node1 node2", 1, "expected NAME FROM TO BYTES"),
        ("a 0 16 1", 1, "no rank 16"),
        ("a 0 1 1\nA 0 1 1", 2, "each has its own"),
        ("a 0 1 1 after=b\nb 0 1 1 after=a", 1, "no message above"),
        ("a 0 1 1 sl=16", 1, "0 to 15"),
        ("a 0 1 1 delay=nan", 1, "give a time"),
        ("a 0 1 1 colour=red", 1, "no key"),
        ("a node1/mlx5_7 1 1", 1, "no device"),
        ("softib-traffic 2\na 0 1 1", 1, "later softib"),
        ("softib-traffic 1 messages=2\na 0 1 1\n", 2, "cut short"),
        ("a 0 1 1\n\0", 2, "binary"),
        ("Nodes 16\nConnections 1\n0->16 start 0 size 1", 3, "16"),
        ("Nodes 16\nConnections 2\n0->1 start 0 size 1", 3, "cut short"),
    ] {
        let error = lab.read(file).unwrap_err().to_string();
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(cause), "{file:?}: {error}");
    }
    assert!(lab.read("# nothing").unwrap_err().to_string().contains("no message"));
}

#[test]
fn a_files_hosts_can_be_moved() {
    let mut lab = Lab::new(TREE);
    let file = "a gpu10 gpu2 1";
    assert!(lab.read(file).unwrap_err().to_string().contains("--hosts"));
    lab.placement.hosts = Some("node7,node3".to_owned());
    assert_eq!(lab.column(&lab.read(file).unwrap(), "from"), ["node3"]);
}

#[test]
fn a_recording_keeps_causes_before_effects() {
    let request = |from: u32, bytes, fetches, began| Recorded {
        clients: [from, 1 - from],
        adapters: [from, 1 - from],
        bytes,
        fetches,
        is_announced: true,
        polled: began / 10_000 * 10_000 + 2000,
        sl: Sl::ZERO,
        began,
        ended: began + 100,
        computed: 7000,
    };
    let mut file = Vec::new();
    write_recording(
        vec![
            request(1, 500, true, 3100),
            request(0, 64, false, 1000),
            request(1, 8, false, 93_000),
            request(1, 9, false, 3300),
        ],
        &["node1", "node9"].map(String::from),
        &mut file,
    )
    .unwrap();
    let file = String::from_utf8(file).unwrap();
    let messages: Vec<_> = file.lines().skip(2).collect();
    assert_eq!(
        messages,
        [
            "1 node1 node9 64",
            "2 node9 node1 0 after=1 delay=2.100",
            "3 node1 node9 500 after=2",
            "4 node9 node1 9 after-start=2 delay=0.100",
            "5 node9 node1 8 after=3 after-start=4 delay=7.000"
        ]
    );
    assert_eq!(Lab::new(TREE).file(&file).completed, 5);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_runs_to_its_end(
        file in prop::sample::select(vec![FILE, MATRIX]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6usize, "[ \n=,#>/.0-9a-zµ-]{0,2}"), 1..4),
    ) {
        let mut text: Vec<_> = file.chars().collect();
        for (place, length, new) in edits {
            let at = place.index(text.len());
            text.splice(at..(at + length).min(text.len()), new.chars());
        }
        let lab = Lab::new(TREE);
        if let Ok(workload) = lab.read(&String::from_iter(text)) && let Ok(outcome) = lab.run(&workload) {
            let found = outcome.summary();
            prop_assert_eq!(found.completed, found.flows);
        }
    }
}
