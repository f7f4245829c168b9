//! The same requests go to the built-in administrator and to OpenSM's, on twins of one cluster.

use std::fmt::Write as _;
use std::io::{Seek, Write};
use std::iter;

use softib_wire::mad::{Method, Status};

use crate::administrator::answers::Answer;
use crate::administrator::requests::Script;
use crate::support::subnet::{Manager, Setup, Subnet};
use crate::support::{Process, compile};

const TREE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/administrator/tree.txt");

/// Alpha asks. It shares no partition with epsilon, and with delta only one in which it is limited.
const PARTITIONS: &str = "
    Default=0x7fff, ipoib: ALL=limited, ALL_SWITCHES=full, 0x2c90300000b21=full, 0x2c90300000f61=full, SELF=full;
    storage=0x2, sl=1: 0x2c90300000a11=full, 0x2c90300000b21=limited, 0x2c90300000c31=limited;
    guests=0x3: 0x2c90300000a11=limited, 0x2c90300000d42=full, 0x2c90300000c32=limited;
";

/// The answers in the order of their requests, and then the reports.
fn answers(manager: Manager, setup: Setup, script: &Script) -> Vec<Answer> {
    let subnet = Subnet::with(manager, setup);
    let mut input = tempfile::tempfile().unwrap();
    script.requests.iter().for_each(|(mad, _)| input.write_all(mad).unwrap());
    input.rewind().unwrap();
    let relay = compile("relay", &["administrator/relay.c"], &["-libumad"]);
    let mut command = subnet.on("alpha", &[&relay, &script.reports.to_string()]);
    let output = Process::spawn_with_stdin(&mut command, input).wait();

    let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    let parse = |line: &str| Answer::parse(&Vec::from_iter(line.as_bytes().chunks(2).map(byte)));
    let (reports, answers): (Vec<_>, Vec<_>) =
        output.stdout.lines().map(parse).partition(|answer| answer.method == Method::REPORT);
    if let Some((_, request)) = script.requests.get(answers.len()) {
        panic!("no answer to {request}: {}", output.stderr);
    }
    output.success();
    answers.into_iter().chain(reports).collect()
}

fn assert_same_answers(script: Script, config: &str, partitions: Option<&str>) {
    let [ours, theirs] = [Manager::BuiltIn, Manager::OpenSm]
        .map(|manager| answers(manager, Setup { fabric: Some(TREE), config, partitions }, &script));
    assert_eq!([ours.len(), theirs.len()], [script.requests.len() + script.reports; 2]);
    let found = theirs.iter().filter(|answer| answer.status == Status::OK && !answer.records.is_empty());
    assert!(found.count() > script.requests.len() / 3, "too many requests find nothing");

    let mut differences = String::new();
    let requests =
        script.requests.iter().map(|(_, request)| request.as_str()).chain(iter::repeat("a report"));
    for (request, pair) in requests.zip(ours.iter().zip(&theirs)).filter(|(_, (ours, theirs))| ours != theirs)
    {
        writeln!(differences, "{request}").unwrap();
        for (name, one, other) in [("ours", pair.0, pair.1), ("OpenSM", pair.1, pair.0)] {
            writeln!(differences, "  {name}: {}, {} records", one.status, one.records.len()).unwrap();
            for record in one.records.iter().filter(|record| !other.records.contains(record)).take(3) {
                writeln!(differences, "    {record}").unwrap();
            }
        }
    }
    assert!(differences.is_empty(), "the answers differ:\n{differences}");
}

#[test]
fn with_defaults() {
    assert_same_answers(Script::of_every_record(), "", None);
}

#[test]
fn with_partitions_lanes_and_an_lmc() {
    assert_same_answers(Script::of_every_record(), "lmc 1\nqos TRUE", Some(PARTITIONS));
}

#[test]
fn with_reports() {
    assert_same_answers(Script::raising_reports(), "", None);
}
