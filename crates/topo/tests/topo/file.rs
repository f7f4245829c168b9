//! Files written here: each spelling that is read, and each fault that is refused.

use crate::common::reading;
use softib_topo::{FABRIC_LIMITS, Hosts, InputError, Node, NodeId, Problem, Reading, read};
use softib_wire::{Guid, Lid};

const SCAN: &str = r#"#
# Initiated from node 00000000000a0020 port 00000000000a0022

vendid=0x2c9
devid=0xd2f0
sysimgguid=0xb0000
switchguid=0xb0010(b0010)
Switch 8 "S-00000000000b0010" # "top # "one" lid 9" enhanced port 0 lid 1 lmc 0
[1] "H-00000000000a0010"[1](a0010) # "ash mlx5_0 " lid 4 4xHDR
[2] "H-00000000000a0020"[2](a0022) # "elm HCA-1" lid 6 2xFDR10
[7] "S-00000000000b0010"[8] # "top # "one" lid 9" lid 1 12xSDR
[8] "S-00000000000b0010"[7] # "top # "one" lid 9" lid 1 12xSDR

vendid=0x2c9
devid=0x101b
caguid=0xa0010
Ca 1 "H-00000000000a0010" # "ash mlx5_0 "
[1](a0010) "S-00000000000b0010"[1] # lid 4 lmc 1 "top # "one" lid 9" lid 1 4xHDR

vendid=0x8f1
devid=0x1003
caguid=0xa0020
Ca 2 "H-00000000000a0020" # "elm HCA-1"
[2](a0022) "S-00000000000b0010"[2] # lid 6 lmc 0 "top # "one" lid 9" lid 1 2xFDR10
"#;

fn refusal(text: &str) -> String {
    read(text.as_bytes()).expect_err(text).to_string()
}

fn edited(from: &str, to: &str) -> String {
    assert!(SCAN.contains(from), "{from}");
    SCAN.replace(from, to)
}

fn node(reading: &Reading, index: u32) -> &Node {
    reading.topology.node(NodeId(index))
}

fn rates(node: &Node) -> Vec<String> {
    node.links().map(|(_, link)| link.rate.to_string()).collect()
}

fn without_record(caguid: &str) -> String {
    SCAN.split("\n\n").filter(|record| !record.contains(caguid)).collect::<Vec<_>>().join("\n\n") + "\n"
}

#[test]
fn a_scan_keeps_what_it_says() {
    let scan = reading(SCAN);
    let (switch, ash, elm) = (node(&scan, 0), node(&scan, 1), node(&scan, 2));
    assert_eq!((scan.topology.link_count(), &scan.warnings[..]), (3, &[][..]));
    assert_eq!((switch.guid, switch.system_guid, switch.device_id), (Guid(0xb0010), Guid(0xb0000), 0xd2f0));
    assert_eq!((&*switch.description, switch.ports[0].lid), ("top # \"one\" lid 9", Some(Lid(1))));
    assert_eq!(rates(switch), ["4xHDR", "2xFDR10", "12xSDR", "12xSDR"]);
    assert_eq!((&*ash.description, ash.system_guid), ("ash mlx5_0 ", ash.guid));
    assert_eq!((ash.ports[1].guid, ash.ports[1].lid, ash.ports[1].lmc), (ash.guid, Some(Lid(4)), 1));
    assert_eq!((elm.vendor_id, elm.ports[1].guid, elm.ports[2].guid), (0x8f1, Guid(0xa0021), Guid(0xa0022)));
}

#[test]
fn other_spellings_read_the_same() {
    for text in [
        format!("\u{feff}{}", edited("\n", "\r\n")),
        edited("\n", "\r"),
        edited("\n", "\x1b[0m\n\x1b[?2004l\x1b[1;32m"),
        edited("\n", " \n\n\t"),
        SCAN.trim_end().to_owned(),
        format!("[root@head ~]# ibnetdiscover\n[1]+ Done\nSwitch 3 was replaced\n{SCAN}[12:30 head]$ "),
        edited("[7] \"", "ibwarn: [77] mad_rpc: timed out\n[7] \""),
        edited("vendid=0x8f1", "Chassis 1 (guid 0xb0000)\nNon-Chassis Nodes\nVENDID = 0X8F1"),
        edited("switchguid=0xb0010(b0010)", "switchguid=0xb0000(b0000)\t# ISR9288 Line 1"),
        edited("Ca 1 \"H-00000000000a0010\"", "HCA\u{a0}1\"h-00000000000A0010\""),
        edited("[2](a0022)", "[2][ext 9](1/1/2)(2) (a0022)"),
        edited("[1] ", "[ 1 ](1) "),
        edited("lid 6 lmc", "lid  lmc"),
        edited("4xHDR", "4Xhdr s=4 w=4 v=4 e=2 (scp)"),
        edited("lid 4 4xHDR", "lid 4 4x???"),
        edited("# \"elm HCA-1\"\n", "# elm HCA-1\n"),
    ] {
        assert_eq!(reading(&text).topology, reading(SCAN).topology, "{text}");
    }
}

#[test]
fn repairs_are_reported() {
    for (text, expected) in [
        (
            edited("lid 4 4xHDR", "lid 4 1xNDR"),
            "line 9: this link is 1xNDR here and 4xHDR on line 18, so it runs at 1xHDR",
        ),
        (edited("4xHDR", "?????"), "line 9: neither end gives this link's rate, so it runs at 4xSDR"),
        (edited("[8] \"", "#[8] \""), "line 11: the record of `S-00000000000b0010` lacks this cable"),
        (edited("lid 6", "lid 5"), "line 24: LID 5 is also given on line 18"),
        (edited("(a0022)", "(a0010)"), "line 24: the port GUID 0x00000000000a0010 is also on line 18"),
        (format!("\x1b]0;$ ls\n{SCAN}"), "line 1: ignored `\\u{1b}]0;$ ls`"),
    ] {
        let Reading { topology, warnings, .. } = reading(&text);
        assert!(matches!(&warnings[..], [only] if only.starts_with(expected)), "{warnings:?}");
        assert_eq!(topology.link_count(), 3);
    }
    let warnings = reading(&("noise\n".repeat(100) + SCAN)).warnings;
    assert_eq!(warnings[2..], ["line 3: ignored `noise` (and 97 more like it)"]);
}

#[test]
fn an_undefined_adapter_is_taken_from_its_neighbour() {
    let scan = reading(&without_record("caguid=0xa0010"));
    let ash = node(&scan, 2);
    assert_eq!(
        (&*ash.description, ash.ports[1].guid, ash.ports[1].lid),
        ("ash mlx5_0 ", ash.guid, Some(Lid(4)))
    );
    assert!(matches!(&scan.warnings[..], [only] if only.contains("never defined")));
}

#[test]
fn a_router_is_an_end_node_but_no_host() {
    let scan = reading(&edited("H-00000000000a0010", "R-00000000000a0010").replace("Ca 1", "Rt 1"));
    assert!(scan.topology.is_router(NodeId(1)) && scan.warnings.is_empty());
    assert_eq!((scan.topology.link_count(), Hosts::of(&scan.topology).len()), (3, 1));
}

#[test]
fn a_port_guid_that_is_left_out_meets_no_other() {
    let scan = reading(&edited("(a0010)", "(a0021)"));
    assert_eq!(node(&scan, 1).ports[1].guid, Guid(0xa0021));
    assert_eq!(node(&scan, 2).ports[1].guid, Guid(0x0200_0000_0000_0000));
}

#[test]
fn every_cut_that_loses_something_is_found() {
    let first_cable = SCAN.find("[1]").unwrap();
    // `2xFDR10` cut to `2xFDR` is well formed, and the other end puts it right.
    for end in first_cable + 1..SCAN.len() {
        match read(&SCAN.as_bytes()[..end]) {
            Ok(scan) => assert_eq!(scan.topology, reading(SCAN).topology, "{}", &SCAN[..end]),
            Err(error) => assert!(matches!(error.problem, Problem::CutShort(_)), "{error}\n{}", &SCAN[..end]),
        }
    }
    assert!(refusal(&without_record("switchguid")).contains("cut short: line"));
    assert!(refusal(&without_record("caguid").replace("Initiated", "")).contains("2 of its 2 adapters"));
}

#[test]
fn faults_name_their_line() {
    for (text, expected) in [
        (edited("Switch 8", "Switch 255"), "line 8: expected a port count from 1 to 254"),
        (edited("Switch 8", "Swtich 8"), "line 8: expected `Switch`, `Ca` or"),
        (edited("Switch 8", "Switch 7"), "line 12: `S-00000000000b0010` has no port 8, only 1 to 7"),
        (edited("[1](a0010) #", "[3](a0010) #"), "line 9: `H-00000000000a0010` has no port 3"),
        (edited("[7] \"", "[0] \""), "line 11: expected a port number"),
        (edited("[7] \"", "[2] \""), "line 11: port 2 of `S-00000000000b0010` has another cable on line 10"),
        (edited("\"[1] #", "\"[3] #"), "line 18: port 1 of `H-00000000000a0010` has another cable on line 9"),
        (edited("\"[8]", "\"[7]"), "line 11: port 7 of `S-00000000000b0010` is cabled to itself"),
        (edited("lid 4 4xHDR", "lid 4 4xZDR"), "line 9: expected a rate"),
        (edited("lmc 1", "lmc 8"), "line 18: expected an LMC"),
        (edited("devid=0x101b", "devid=0x101b00"), "line 15: expected a number"),
        (edited("\"elm HCA-1\" lid", "\"elm H\nCA-1\" lid"), "line 10: expected a closing quote"),
        (SCAN.repeat(2), "line 32: `S-00000000000b0010` is already defined on line 8"),
        (SCAN[SCAN.find("[2]").unwrap()..].to_owned(), "line 1: this cable has no `Switch` or `Ca` line"),
        ("\n\u{1f}\u{8b}\u{8}\0\0".to_owned(), "line 2: there is a zero byte, so the file is binary"),
        (" \n".to_owned(), "the file is empty"),
        (
            "ibwarn: can't open UMAD port\n".to_owned(),
            "line 1: the file has no nodes in any form that softib reads, and begins with `ibwarn",
        ),
        ("Switch 2 \"a\"\n[1] \"b\"[1]\n".to_owned(), "line 2: `b` is not defined"),
        ("Switch 2 \"a\"\nHcb 2 \"b\"\n[1] \"a\"[2]\n".to_owned(), "line 3: this cable has no"),
        ("Switch 2 \"a\"\n[1] \"a\"[2] w=99\n".to_owned(), "line 2: expected a width mask"),
        ("include \"rack.net\"\n".to_owned(), "line 1: softib does not read ibsim's `include`"),
    ] {
        assert!(refusal(&text).starts_with(expected), "{}", refusal(&text));
    }
}

#[test]
fn what_is_no_fabric_is_named() {
    for (text, form) in [
        ("Ca : 0x00000000000a0010 ports 1 \"ash\"", "list of nodes"),
        ("Unicast lids [0-9] of switch Lid 1 guid 0xb0010 ('top'):", "goes after --tables"),
        ("dump_ucast_routes: Switch 0xb0010", "goes after --tables"),
    ] {
        assert!(refusal(text).contains(form), "{}", refusal(text));
    }
}

#[test]
fn nodes_that_share_a_guid_keep_their_own_cables() {
    let scan = reading(&edited("H-00000000000a0010", "H-00000000000a0020"));
    assert_eq!(node(&scan, 1).guid, node(&scan, 2).guid);
    let peers: Vec<_> = node(&scan, 0).links().map(|(_, link)| link.peer.node.0).collect();
    assert_eq!(peers, [1, 2, 0, 0]);
    assert_eq!(scan.warnings, ["line 23: the node GUID 0x00000000000a0020 is also on line 17"]);
}

#[test]
fn limits_are_kept() {
    let nodes = |count, ports| (0..count).map(|n| format!("Switch {ports} \"s{n}\"\n")).collect::<String>();
    let problem = |bytes: &[u8]| read(bytes).unwrap_err().problem;
    assert_eq!(reading(&nodes(49_151, 1)).topology.nodes().len(), 49_151);
    assert_eq!(problem(nodes(49_152, 1).as_bytes()), Problem::TooManyLids);
    assert_eq!(problem(nodes(8_000, 254).as_bytes()), Problem::TooManyPorts);
    assert_eq!(
        problem(&vec![0; FABRIC_LIMITS.bytes as usize + 1]),
        Problem::Input(InputError::TooLarge(512 << 20))
    );
}

#[test]
fn the_short_form_gets_guids_whatever_its_order() {
    let records = [
        "Switch 4 \"top\" # a 19\" unit\n[1] \"Hca1\"\n[2] \"Hca2\"[2] # 2x100G, in a 19\" rack\n",
        "Hca 2 \"Hca1\"\n[1] \"top\"[1]\n",
        "Hca 2 \"Hca2\"\n[2] \"top\"[2]\n",
    ];
    for order in [[0, 1, 2], [2, 0, 1]] {
        let Reading { topology, warnings, .. } = reading(&order.map(|index| records[index]).concat());
        let mut nodes: Vec<_> = topology.nodes().map(|(_, it)| (it.guid.0, &*it.description)).collect();
        nodes.sort();
        assert_eq!(nodes, [(0x10_0000, "Hca1"), (0x10_0003, "Hca2"), (0x20_0000, "top")]);
        assert_eq!((topology.link_count(), warnings.len()), (2, 0));
    }
}

#[test]
fn the_short_forms_options_set_the_rate() {
    for (defaults, near, far, expected, warnings) in [
        ("", "", "", "4xSDR", 0),
        ("", "w=1", "", "1xSDR", 0),
        ("", "w=12 s=2", "w = 12, s=0x2", "12xDDR", 0),
        ("", "w=2 s=7", "w=3 s=4 e=0", "4xQDR", 0),
        ("", "w=16 s=4 e=7", "", "2xHDR", 0),
        ("", "w=6 e=8", "e=2", "8xEDR", 1),
        ("", "w=4", "", "4xSDR", 1),
        ("", "# 4xXDR", "", "4xXDR", 0),
        ("width=8\nspeed=4", "", "", "12xQDR", 0),
    ] {
        let scan = reading(&format!(
            "{defaults}\nHca 1 \"a\"\n[1] \"b\"[1] {near}\nHca 1 \"b\"\n[1] \"a\"[1] {far}\n"
        ));
        assert_eq!((&*rates(node(&scan, 0))[0], scan.warnings.len()), (expected, warnings), "{near} / {far}");
    }
}
