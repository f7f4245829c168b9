//! One small fabric in each form that lists ports or cables, read whole, cut or damaged.

use crate::common::{cables, damaged, reading, respellings};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use softib_topo::{Form, LinkFault, NodeKind, Problem, Reading, read};

const SCAN: &str = r#"Switch 3 "S-00000000000b0010" # "top" lid 1
[1] "H-00000000000a0010"[1] # "it's {ash} - 1" 4xHDR
[2] "H-00000000000a0010"[2] # "it's {ash} - 1" 4xFDR10
[3] "S-00000000000b0020"[2] # "side" 1xSDR
Switch 2 "S-00000000000b0020" # "side" lid 2
[2] "S-00000000000b0010"[3] # "top" 1xSDR
Ca 2 "H-00000000000a0010" # "it's {ash} - 1"
[1](a0011) "S-00000000000b0010"[1] # lid 4 "top" 4xHDR
[2](a0012) "S-00000000000b0010"[2] # lid 5 "top" 4xFDR10
"#;

const PORTS: &str = "\
SW 2 2 0x00000000000b0020 1x SDR - SW 1 3 0x00000000000b0010 ( 'side' - 'top' )
SW 2 1 0x00000000000b0020 4x ???                             'side'
SW 1 3 0x00000000000b0010 1x SDR - SW 2 2 0x00000000000b0020 ( 'top' - 'side' )
CA 5 2 0x00000000000a0012 4x FDR10 - SW 1 2 0x00000000000b0010 ( 'it's {ash} - 1' - 'top' )
SW 1 2 0x00000000000b0010 4x FDR10 - CA 5 2 0x00000000000a0012 ( 'top' - 'it's {ash} - 1' )
SW 1 1 0x00000000000b0010 4x HDR - CA 4 1 0x00000000000a0011 ( 'top' - 'it's {ash} - 1' )
CA 4 1 0x00000000000a0011 4x HDR - SW 1 1 0x00000000000b0010 ( 'it's {ash} - 1' - 'top' )
";

const LINK_INFO: &str = r#"Switch: 0x00000000000b0020 side:
   2 1[  ] ==(          Down/ Polling)==>       [  ] "" ( )
   2 2[  ] ==( 1X 2.5 Gbps Active/ LinkUp)==> 1 3[ 9] "top" (Could be 4X )
CA: it's {ash} - 1:
   0x00000000000a0011 4 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 1 1[  ] "top" ( )
   0x00000000000a0012 5 2[  ] ==( 4X 10.0 Gbps (FDR10) Active/ LinkUp)==> 1 2[  ] "top" ( )
Switch 0x00000000000b0010 top:
   1 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp) (HOQ:16 VL_Stall:7)==> 4 1[  ] "it's {ash} - 1" ( )
   1 2[  ] ==( 4X 10.0 Gbps (FDR10) Active/ LinkUp)==> 5 2[  ] "it's {ash} - 1" ( )
   1 3[ 9] ==( 1X 2.5 Gbps Active/ LinkUp)==> 2 2[  ] "side" ( )
"#;

const LINK_INFO_LINES: &str = r#"0x00000000000b0020 "  side" 2 1[  ] ==(   Down/ Polling)==>    [  ] "" ( )
0x00000000000b0020 "  side" 2 2[  ] ==( 1X 2.5 Gbps Active/ LinkUp)==> 0x00000000000b0010 1 3[  ] "top" ( )
0x00000000000b0010 "   top" 1 3[  ] ==( 1X 2.5 Gbps Active/ LinkUp)==> 0x00000000000b0020 2 2[  ] "side" ( )
0x00000000000a0011 "it's {ash} - 1" 4 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 0x00000000000b0010 1 1[  ] "top" ( )
0x00000000000a0012 "it's {ash} - 1" 5 2[  ] ==( 4X 10.0 Gbps (FDR10) Active/ LinkUp)==> 0x00000000000b0010 1 2[  ] "top" ( )
0x00000000000b0010 "   top" 1 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 0x00000000000a0011 4 1[  ] "it's {ash} - 1" ( )
0x00000000000b0010 "   top" 1 2[  ] ==( 4X 10.0 Gbps (FDR10) Active/ LinkUp)==> 0x00000000000a0012 5 2[  ] "it's {ash} - 1" ( )
"#;

const DATABASE: &str = r#"# ibdiagnet
START_RUN_INFO
Version
2.9
END_RUN_INFO
START_NODES
NodeDesc,NumPorts,NodeType,NodeGUID,DeviceID
"top",3,2,0x00000000000b0010,54000
"side",2,2,0x00000000000b0020,54000
"it's {ash} - 1",2,1,0x00000000000a0010,4123
END_NODES
START_PORTS
NodeGuid,PortGuid,PortNum,LID,LinkWidthActv,LinkSpeedActv,PortState
0x00000000000b0010,0x00000000000b0010,0,1,N/A,N/A,4
0x00000000000b0010,0x00000000000b0010,1,0,2,1028,4
0x00000000000b0010,0x00000000000b0010,2,0,2,65540,4
0x00000000000b0010,0x00000000000b0010,3,0,1,1,4
0x00000000000b0020,0x00000000000b0020,0,2,2,1,4
0x00000000000b0020,0x00000000000b0020,2,0,1,1,4
0x00000000000a0010,0x00000000000a0011,1,4,2,1024,4
0x00000000000a0010,0x00000000000a0012,2,5,2,65536,4
END_PORTS
START_LINKS
NodeGuid1,PortNum1,NodeGuid2,PortNum2
0x00000000000b0010,1,0x00000000000a0010,1
0x00000000000b0010,2,0x00000000000a0010,2
0x00000000000b0010,3,0x00000000000b0020,2
END_LINKS
"#;

fn link_list() -> String {
    let port = |kind, node: u32, guid: u32, name, lid, port| {
        let guids = format!("SystemGUID:{node:016x} NodeGUID:{node:016x} PortGUID:{guid:016x}");
        format!(
            "{{ {kind} Ports:03 {guids} VenID:000002C9 DevID:101B Rev:000000A1 {{{name}}} LID:{lid:04X} PN:{port:02X} }}"
        )
    };
    let top = |number| port("SW-SM", 0xb0010, 0xb0010, "top", 1, number);
    let ash = |number: u32| port("CA", 0xa0010, 0xa0010 + number, "it's {ash} - 1", 3 + number, number);
    let cables = [
        (top(3), port("SW", 0xb0020, 0xb0020, "side", 2, 2), "PHY=1x LOG=ACT SPD=2.5"),
        (top(2), ash(2), "PHY=4x LOG=ACT SPD=FDR10"),
        (top(1), ash(1), "PHY=4x LOG=ACT SPD=50"),
    ];
    let forth = cables.iter().map(|(a, b, link)| format!("{a} {b} {link}\n"));
    forth.chain(cables.iter().map(|(a, b, link)| format!("{b} {a} {link}\n"))).collect()
}

fn forms() -> Vec<(Form, String)> {
    let written = [
        (Form::Ports, PORTS),
        (Form::LinkInfo, LINK_INFO),
        (Form::LinkInfo, LINK_INFO_LINES),
        (Form::Database, DATABASE),
    ];
    written
        .map(|(form, text)| (form, text.to_owned()))
        .into_iter()
        .chain([(Form::LinkList, link_list())])
        .collect()
}

fn changed(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replacen(from, to, 1)
}

#[test]
fn each_form_gives_the_same_fabric_however_it_is_saved() {
    let expected = cables(&reading(SCAN).topology);
    for (form, text) in forms() {
        assert_eq!(reading(&text).warnings, [""; 0]);
        for (how, text) in respellings(&text) {
            let Reading { form: found, topology, faults, .. } = reading(&text);
            assert_eq!(
                (found, cables(&topology), faults),
                (form, expected.clone(), Vec::new()),
                "{how}\n{text}"
            );
        }
    }
}

#[test]
fn a_database_survives_a_spreadsheet() {
    for text in [
        DATABASE.replace('\n', ",,,\n").replace('"', ""),
        DATABASE.replace(',', ";"),
        DATABASE.replace(',', ", "),
    ] {
        assert_eq!(cables(&reading(&text).topology), cables(&reading(SCAN).topology), "{text}");
    }
}

#[test]
fn the_switches_lines_alone_are_enough() {
    let expected = cables(&reading(SCAN).topology);
    let without = |text: &str, start: &[&str]| {
        text.split_inclusive('\n')
            .filter(|line| !start.iter().any(|it| line.trim().starts_with(it)))
            .collect::<String>()
    };
    assert_eq!(cables(&reading(&without(PORTS, &["CA"])).topology), expected);
    assert_eq!(cables(&reading(&without(&link_list(), &["{ CA", "{ SW "])).topology), expected);
    let Reading { topology, warnings, .. } = reading(&without(LINK_INFO, &["CA", "0x"]));
    assert_eq!((cables(&topology), warnings.len()), (expected, 2));
}

#[test]
fn ports_of_different_adapters_stay_apart() {
    let far_apart = PORTS.replace("a0012", "c0012");
    assert_eq!(reading(&far_apart).topology.count(NodeKind::Adapter), 2);
}

#[test]
fn what_is_wrong_with_a_link_is_kept() {
    let faults = |text: String| reading(&text).faults;
    for text in [
        changed(PORTS, "4x HDR", "4x EDR"),
        changed(&link_list(), "SPD=50", "SPD=25"),
        changed(DATABASE, "1028", "512"),
    ] {
        assert!(matches!(faults(text)[..], [LinkFault::RatesDiffer { here, there, .. }] if here != there));
    }
    for text in [
        changed(LINK_INFO, "Active/", "Initialize/"),
        link_list().replacen("ACT", "INI", 1),
        changed(DATABASE, "1028,4", "1028,2"),
    ] {
        assert!(matches!(faults(text)[..], [LinkFault::NotActive(_)]));
    }
}

#[test]
fn a_damaged_far_guid_makes_no_node() {
    let line = r#"0x11 "ash" 4 1[  ] ==( 4X 10.0 Gbps Active/ LinkUp)==> 0x!20 1 1[  ] "top" ( )"#;
    let error = read(format!("{line}\n").as_bytes()).unwrap_err().to_string();
    assert!(error.starts_with("line 1: expected the far port's GUID"), "{error}");
}

#[test]
fn faults_name_their_line() {
    for (text, expected) in [
        (changed(PORTS, "- SW 1 3", "- SW 1 2"), "line 3: port 2 of `side` has another cable on line 1"),
        (changed(PORTS, "4x HDR", "4x ZDR"), "line 6: expected a rate"),
        (
            changed(PORTS, "SW 1 3 0x00000000000b0010 1x", "SX 1 3 0x00000000000b0010 1x"),
            "line 3: expected CA, SW or RT",
        ),
        (
            changed(LINK_INFO, "==> 1 3[ 9]", "==> 1 2[  ]"),
            "line 6: port 2 of `top` has another cable on line 3",
        ),
        (changed(LINK_INFO, "2 2[  ] ==(", "2 0[  ] ==("), "line 3: expected a port number"),
        (changed(&link_list(), "PN:03", "PN:04"), "line 1: expected a PN: that is no higher"),
        (
            changed(DATABASE, "b0020,2\nEND", "b0030,2\nEND"),
            "line 27: the node 0x00000000000b0030 is not defined",
        ),
        (
            changed(DATABASE, "b0020,2\nEND", "a0010,2\nEND"),
            "line 27: port 2 of `it's {ash} - 1` has another cable on line 26",
        ),
        (changed(DATABASE, ",NodeType", ",Kind"), "line 7: the NODES table has no column NodeType"),
        (changed(DATABASE, "\"side\"", "\"side"), "line 9: expected"),
    ] {
        let message = read(text.as_bytes()).expect_err(&text).to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn a_cut_that_loses_a_cable_is_found() {
    for (form, text) in forms() {
        // Before this, no cable has been seen from both ends, and what is there may pass for an excerpt.
        let start = text.match_indices('\n').nth(if form == Form::Database { 5 } else { 3 }).unwrap().0;
        for end in start..text.len() {
            match read(&text.as_bytes()[..end]) {
                Ok(whole) => {
                    assert_eq!(cables(&whole.topology), cables(&reading(SCAN).topology), "{}", &text[..end])
                }
                Err(error) => {
                    assert!(matches!(error.problem, Problem::CutShort(_)), "{error}\n{}", &text[..end])
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::common::seeded(1500))]

    #[test]
    fn damage_never_panics(
        (_, text) in select(forms()),
        damage in prop::collection::vec((any::<Index>(), 0..20usize, "[\\]\\[\"'{}()=:,x0-9f \n\\x1bé-]{0,3}"), 1..4),
    ) {
        let bytes = damaged(text, damage);
        let messages = read(&bytes).map_or_else(|error| vec![error.to_string()], |reading| reading.warnings);
        prop_assert!(!messages.concat().contains(char::is_control));
    }
}
