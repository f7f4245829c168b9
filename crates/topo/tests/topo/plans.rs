//! One small plan in each form, read as people save it, and damaged.

use crate::common::{cables, damaged, reading, respellings};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use softib_topo::{End, Form, Hosts, NodeId, NodeKind, Reading, Topology, read};
use softib_wire::Rate;

const SCAN: &str = r#"Switch 40 "top"
[1] "ash mlx5_0"[1] # 4xHDR
[40] "side"[39] # 4xHDR
Switch 39 "side"
[2] "elm mlx5_1"[1] # 4xHDR
Hca 1 "ash mlx5_0"
Hca 1 "elm mlx5_1"
"#;

const CSV: &str = "\
from,from_port,from_guid,to,to_port,to_guid,rate
ash mlx5_0,1,0x00000000000a0010,top,1,0x00000000000b0010,4xHDR
elm mlx5_1,1,0x00000000000a0020,side,2,0x00000000000b0020,4xHDR
side,39,0x00000000000b0020,top,40,0x00000000000b0010,4xHDR
";

const NDT: &str = "\
rack,#Fields:StartDevice,StartPort,EndDevice,EndPort,LinkType,Speed
,ash,ash mlx5_0,top,Port 1, Data,200000
r2,side,Port 1/1/2,elm mlx5_1,Port B20D0F0/0/0/1, Data,200000
,top,Port 40,side,Port 1/20/1, Data,200000
,side,Port 1/20/1,top,Port 40, Data,200000
,side,Port 1/20/2,,,,
";

const SYSTEMS: &str = "\
# Two switches
MQM8700 top CFG: main=4x
  P1 -4x-50G-> HCA_12 ash mlx5_0/P1
  P40 -4x-50G-> Novel side U1/P39

Novel side
  P2 -4x-50G-> HCA_12 elm mlx5_1/P1   # a remark
  P39 -> MQM8700 top P40
";

const FORMS: [(Form, &str); 3] = [(Form::CableList, CSV), (Form::CableList, NDT), (Form::Systems, SYSTEMS)];

#[track_caller]
fn assert_is_the_plan(text: &str) {
    assert_eq!(cables(&reading(text).topology), cables(&reading(SCAN).topology), "{text}");
}

fn changed(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replace(from, to)
}

fn names(topology: &Topology, kind: NodeKind) -> Vec<&str> {
    topology.nodes().filter(|it| it.1.kind == kind).map(|it| &it.1.description[..]).collect()
}

#[test]
fn each_form_gives_the_same_fabric_however_it_is_saved() {
    for (form, text) in FORMS {
        for (how, text) in respellings(text) {
            assert_eq!((reading(&text).form, Form::of_start(text.as_bytes())), (form, Some(form)), "{how}");
            assert_is_the_plan(&text);
        }
    }
    assert_eq!([CSV, SYSTEMS].map(|text| reading(text).warnings), [[""; 0]; 2]);
}

#[test]
fn a_table_survives_a_spreadsheet() {
    for text in [
        changed(CSV, ",1,", ",1.0,"),
        changed(&CSV.replace(',', ";"), ";39;", ";39,00;"),
        changed(CSV, "0x0000", "'0000"),
        changed(CSV, "0x00000000000b0010", "1.23457E+15"),
        changed(CSV, "0x00000000000b0020,4x", ",4x"),
        changed(CSV, "4xHDR\n", "200 Gb/s,\"two\nlines\"\n,,,,,,,\nRack 2,,,,,,\n"),
        changed(CSV, "ash mlx5_0,1", "ash,mlx5_0"),
        changed(CSV, "from,from_port", "Source Device,Source Port"),
        changed(NDT, "200000", "\"200,000.00\""),
        changed(NDT, "200000", "2.00E+05"),
        format!("sep=,\n{NDT}{NDT}Total,,,,,,4\n"),
    ] {
        assert_is_the_plan(&text);
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
    let rounded = changed(CSV, "0x00000000000a00", "1.2E+").replace("ash mlx5_0", "elm mlx5_1");
    for (text, expected) in [
        (changed(CSV, "to_port", "socket"), "line 1: the plan has no column to_port or EndPort"),
        (changed(CSV, "rate", "End Port"), "line 1: the column `End Port` means the same"),
        (CSV.lines().take(1).collect(), "the plan has no cables"),
        (changed(CSV, "side,39", "side,255"), "line 4: expected a port like 7,"),
        (changed(CSV, "side,39", "side,"), "line 4: expected a port like 7,"),
        (
            changed(CSV, "side,39", "side,2").replace('\n', "\r\n\r\n"),
            "line 7: port 2 of `side` has another cable on line 5",
        ),
        (changed(CSV, "side,39", "top,39"), "line 4: `top` has the GUID that `side` has on line 3"),
        (
            changed(CSV, "elm mlx5_1", "#NAME?"),
            "line 3: expected a node's name, and not a spreadsheet's error",
        ),
        (changed(CSV, "20,4xHDR", "20,4xZDR"), "line 3: expected a rate"),
        (changed(CSV, "20,4xHDR", "20,4xHDR,\"open"), "line 3: expected a closing quote"),
        (rounded, "line 2: expected a GUID like"),
        (CSV[..CSV.len() - 35].to_owned(), "line 4: the file is cut short"),
        (changed(NDT, "Port 1/1/2", "01/01/02"), "line 3: expected a port like Port 1/4/1, and not the date"),
        (changed(NDT, "Port 1/1/2", "2-Jan"), "line 3: expected a port like Port 1/4/1, and not the date"),
        (changed(NDT, "Port 1/1/2", "37257"), "line 3: expected a port like Port 1/4/1, and not the date"),
        (changed(NDT, ",ash,ash mlx5_0", ",,Port 1"), "line 2: expected a node's name or GUID"),
        (changed(SYSTEMS, "Novel side\n", "Novel side one\n"), "line 6: expected a system's type and name"),
        (changed(SYSTEMS, "P39 -> MQM8700", "P39 ->"), "line 8: expected a cable"),
        (changed(SYSTEMS, "P39 ->", "P39 -"), "line 8: expected a cable"),
        (changed(SYSTEMS, "P2 -4x-50G", "P2 -3x"), "line 7: expected a width"),
        (changed(SYSTEMS, "top P40", "top P1"), "line 8: port 39 of `side` has another cable on line 4"),
    ] {
        let message = read(text.as_bytes()).expect_err(&text).to_string();
        assert!(message.starts_with(expected), "{message}\n{text}");
    }
}

#[test]
fn labels_become_numbers() {
    let ports = |labels: &[&str]| {
        let rows = labels.iter().enumerate().map(|(host, label)| format!("h{host} mlx5_0,1,top,{label}\n"));
        let topology =
            reading(&rows.fold("from,from_port,to,to_port\n".to_owned(), |all, row| all + &row)).topology;
        let adapters = topology.nodes().filter(|it| it.1.kind == NodeKind::Adapter);
        Vec::from_iter(adapters.flat_map(|it| it.1.links()).map(|(_, link)| link.peer.port))
    };
    assert_eq!(ports(&["07", "P8", "IB1/9", "Port 1/32/2", "IB1/2/1"]), [7, 8, 9, 64, 3]);
    assert_eq!(ports(&["1/1", "1/2", "2", "40/2"]), [1, 2, 3, 80]);
    assert_eq!(ports(&["1/1/2/2", "1/2/1", "1/32/2/2"]), [4, 5, 128]);
}

#[test]
fn switches_and_adapters_are_told_apart() {
    let table = "from,from_port,to,to_port\nash,1,a,1\nash,2,b,1\nelm,1,a,2\noak,1,b,2\na,3,c,1\nb,3,c,2\n";
    assert_eq!(names(&reading(table).topology, NodeKind::Switch), ["a", "b", "c"]);

    let servers = "StartDevice,StartPort,EndDevice,EndPort\n\
        Server 1 IB Port 1,IB Port 1,a,Port 1\nServer 1 IB Port 2,IB Port 2,core,Blade 3_Port 2/20\n";
    let Reading { topology, warnings, .. } = reading(servers);
    assert_eq!(names(&topology, NodeKind::Switch), ["a", "core/L03/U2"]);
    assert_eq!(Vec::from_iter(Hosts::of(&topology).iter().map(|host| host.devices.len())), [2]);
    assert!(warnings.concat().contains("line 3: a plan has no cables inside a director"), "{warnings:?}");

    let topology =
        reading("Rhino big\nL2/P1 -> Cougar H-1 P1\nL2/P2 -> Cougar H-1 P2\nL3/P1 -> HCA_2 h U2/P1\n")
            .topology;
    assert_eq!(names(&topology, NodeKind::Switch), ["big/L2", "big/L3"]);
    assert_eq!(names(&topology, NodeKind::Adapter), ["H-1", "h HCA-2"]);
}

#[test]
fn a_rate_is_held_as_far_as_it_is_given() {
    let allowed = |text: &str| {
        let (unstated, first) = (reading(text).unstated, End { node: NodeId(0), port: 1 });
        ["4xHDR", "2xNDR", "4xEDR"].map(|rate| unstated.allows(first, Rate::from_name(rate).unwrap()))
    };
    assert_eq!(allowed(NDT), [true, true, false]);
    assert_eq!(allowed(&changed(NDT, "200000", "")), [true; 3]);
    assert_eq!(allowed(&changed(SYSTEMS, "-50G", "")), [true, false, true]);
    assert_eq!(allowed(&changed(SYSTEMS, "-4x", "")), [true, false, false]);
}

proptest! {
    #![proptest_config(crate::common::seeded(1000))]

    #[test]
    fn a_table_reads_the_same_in_any_layout(
        text in select(&[CSV, NDT][..]),
        columns in Just(Vec::from_iter(0..7usize)).prop_shuffle(),
        separator in select(&[",", ";", "\t", "|", ", "][..]),
        quote in select(&["", "\""][..]),
        end in select(&["\n", "\r\n", "\r", "\r\n\r\n"][..]),
        margin in 0..3usize,
        title in "(Hall [a-z ,;\"]{0,9}\n)?",
    ) {
        let row = |line: &str| {
            let cells: Vec<_> = line.split(',').collect();
            let cells: Vec<_> = columns.iter().map(|&at| format!("{quote}{}{quote}", cells[at])).collect();
            separator.repeat(margin) + &cells.join(separator) + end
        };
        assert_is_the_plan(&(title + &text.lines().map(row).collect::<String>()));
    }

    #[test]
    fn damage_never_panics(
        (_, text) in select(&FORMS[..]),
        damage in prop::collection::vec((any::<Index>(), 0..20usize, "[\"'#/>,;P0-9 \t\r\n\\x1bé\u{feff}-]{0,3}"), 1..4),
    ) {
        let bytes = damaged(text.to_owned(), damage);
        let messages = read(&bytes).map_or_else(|error| vec![error.to_string()], |reading| reading.warnings);
        prop_assert!(!messages.concat().contains(char::is_control));
    }
}
