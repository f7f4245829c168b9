//! Faults in what ibdiagnet measures, each planted in the database of a sound fabric, and what is done with findings.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use softib_plan::{Accepted, Measured, Report, write_suspects};
use softib_topo::{Companion, End, Reading};

use crate::common::{AUTO, build, end, lines, node, recabled, report, routed};

const FABRIC: &str = "rail-optimised:hosts=4,rails=2,hosts-per-leaf=4,radix=8,rate=hdr";
const COUNTERS: &str = "SymbolErrorCounter,PortRcvErrors,LinkDownedCounter,PortXmitDiscards,PortRcvErrorsExt";

/// A table's name, its columns after those of the port, and its rows, each a port and the other cells.
type Table<'a> = (&'a str, &'a str, &'a [(&'a str, &'a str)]);

/// A database in which every port supports 4xHDR, and runs at it unless `rates` has other cells for it.
fn database(rates: &[(&str, &str)], tables: &[Table]) -> String {
    let mut topology = build(FABRIC);
    topology.assign_lids();
    let place = |end: End| format!("{},{}", topology.node(end.node).guid, end.port);
    let table = |name: &str, heading: &str, rows: Vec<String>| {
        format!(
            "START_{name}\n{heading}\n{}END_{name}\n\n",
            String::from_iter(rows.iter().map(|row| row.clone() + "\n"))
        )
    };
    let nodes = topology.nodes().map(|(id, node)| {
        let kind = 1 + u8::from(topology.is_switch(id));
        format!("\"{}\",{},{kind},{}", node.description, node.port_count(), node.guid)
    });
    let own_ports = topology.switches().map(|node| End { node, port: 0 });
    let ports = topology.cables().flat_map(|(end, link)| [end, link.peer]).chain(own_ports).map(|at| {
        let cells = rates
            .iter()
            .find(|(name, _)| end(&topology, name) == at)
            .map_or("2,1028,19,1799,19,1799", |it| it.1);
        format!("{},{},{cells}", place(at), topology.port(at).lid.unwrap_or_default())
    });
    let links = topology.cables().map(|(end, link)| format!("{},{}", place(end), place(link.peer)));
    let port_columns =
        "NodeGuid,PortNum,LID,LinkWidthActv,LinkSpeedActv,LinkWidthSup,LinkSpeedSup,LinkWidthEn,LinkSpeedEn";
    let others = tables.iter().map(|(name, columns, rows)| {
        let rows = rows.iter().map(|(port, cells)| format!("{},{cells}", place(end(&topology, port))));
        table(name, &format!("NodeGUID,PortNumber,{columns}"), rows.collect())
    });
    table("NODES", "NodeDesc,NumPorts,NodeType,NodeGUID", nodes.collect())
        + &table("PORTS", port_columns, ports.collect())
        + &table("LINKS", "NodeGuid1,PortNum1,NodeGuid2,PortNum2", links.collect())
        + &String::from_iter(others)
}

fn read(tables: &[Table]) -> Reading {
    let reading = softib_topo::read(database(&[], tables).as_bytes()).unwrap();
    assert_eq!(reading.warnings, [""; 0]);
    reading
}

fn judged(now: &Reading, earlier: Option<&Reading>) -> Report {
    let measured = Measured { health: &now.health, earlier: earlier.map(|it| &it.health) };
    let mut report =
        Report::of_scan(&now.topology, &now.faults, Some(measured), &routed(&now.topology), AUTO);
    // The fabric has one spine.
    report.findings.retain(|finding| finding.kind != softib_plan::Kind::SinglePointOfFailure);
    report.list_cables(&now.topology, &now.health);
    report
}

fn found(tables: &[Table]) -> Vec<String> {
    lines(&judged(&read(tables), None).findings)
}

/// Each finding must have its phrases, which `|` separates.
#[track_caller]
fn assert_like(found: &[String], expected: &[&str]) {
    let is_like = |(line, phrases): (&String, &&str)| phrases.split('|').all(|phrase| line.contains(phrase));
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_like), "{found:#?}");
}

#[test]
fn what_a_file_lacks_is_named() {
    let report = judged(&read(&[("PM_INFO", COUNTERS, &[("leaf1:1", "0,0,1,3,0")])]), None);
    assert_eq!(lines(&report.findings), [""; 0]);
    assert_eq!(
        report.not_examined.join("; "),
        "error counters on 31 of the 32 cabled ports; bit error rates; optics; chips' temperatures; firmware; \
         subnet managers; forwarding tables"
    );
}

#[test]
fn symbol_errors_head_the_list_of_cables() {
    let counters = [
        ("node1/hca0:1", "0,65535,0,0,70000"),
        ("node2/hca0:1", "26,0,0,0,0"),
        ("node3/hca1:1", "65535,9,0,0,0xfffffffffffffffe"),
        ("leaf2:3", "0,0,0,65535,0"),
        ("node4/hca0:1", "2,0,0,0,-1"),
    ];
    let reading = read(&[
        ("PM_INFO", COUNTERS, &counters),
        ("PORT_HIERARCHY_INFO", "Label", &[("leaf2:3", "\"1/2/1\"")]),
        (
            "CABLE_INFO",
            "Vendor,PN,SN",
            &[("leaf2:3", "\"Acme\",\"X-1\",\"=S1  \""), ("node3/hca1:1", "NA,NA,S2")],
        ),
    ]);
    let report = judged(&reading, None);
    assert_like(
        &lines(&report.findings),
        &[
            "warning port_errors: node3 hca1 port 1 (to leaf2 port 3, cage 1/2/1) has SymbolErrorCounter 65,535 (saturated), PortRcvErrors 9",
            "warning|node2 hca0|SymbolErrorCounter 26",
            "warning|node1 hca0|PortRcvErrors 70,000",
            "warning|leaf2 port 3|PortXmitDiscards 65,535 (saturated)",
            "note|node4 hca0|SymbolErrorCounter 2",
            "note|PortXmitDiscards is 100 or more on 1 port",
        ],
    );
    let mut csv = Vec::new();
    write_suspects(&report.cables, &mut csv).unwrap();
    assert_like(
        &Vec::from_iter(String::from_utf8(csv).unwrap().lines().map(str::to_owned)),
        &[
            "from,from_port,from_guid,from_label,from_serial,",
            "node3 hca1,1,0x|,,S2,,,leaf2,3,0x|,1/2/1,'=S1,X-1,Acme,4xHDR,warning,port_errors,|PortXmitDiscards|,reseat the cable",
            "node2 hca0,1,",
            "node1 hca0,1,",
            "node4 hca0,1,",
        ],
    );
}

#[test]
fn a_host_that_restarts_is_not_a_link_that_flaps() {
    let downs = [
        ("leaf1:1", "0,0,40,0,0"),
        ("leaf2:1", "0,0,41,0,0"),
        ("leaf1:2", "0,0,3,0,0"),
        ("leaf2:2", "0,0,40,0,0"),
        ("leaf2:3", "0,0,3,0,0"),
        ("leaf2:4", "0,0,2,0,0"),
    ];
    assert_like(
        &found(&[("PM_INFO", COUNTERS, &downs)]),
        &["warning port_errors: leaf2 port 2|LinkDownedCounter 40; links like it went down 3 times"],
    );
}

#[test]
fn two_runs_show_what_has_changed() {
    let run = |errors: [&str; 3], firmware, serial, master| {
        let counters = [("leaf1:1", errors[0]), ("leaf1:2", errors[1]), ("leaf1:3", errors[2])];
        let columns = "FWInfo_Extended_Major,FWInfo_Extended_Minor,FWInfo_Extended_SubMinor,HWInfo_UpTime";
        read(&[
            ("PM_INFO", "SymbolErrorCounter", &counters),
            ("NODES_INFO", columns, &[("leaf2:1", firmware)]),
            ("CABLE_INFO", "SN", &[("leaf2:4", serial)]),
            ("SM_INFO", "SmState,Priority", &[(master, "3,5"), ("spine1:1", "2,1")]),
        ])
    };
    let earlier = run(["500", "1", "900"], "27,2010,0x10,5000", "A", "leaf1:1");
    let now = run(["500", "3", "7"], "27,2012,1010,60", "B", "leaf2:1");
    assert_like(
        &lines(&judged(&now, Some(&earlier)).findings),
        &[
            "warning|leaf1 port 3|7 (up 7 since the earlier run)",
            "warning|leaf1 port 2|3 (up 2 since the earlier run)",
            "note subnet_manager: the master has moved from leaf1 to leaf2",
            "note|leaf1 port 1|500 (as in the earlier run)",
            "note changed_firmware|leaf2 has gone from 27.2010.0016 to 27.2012.1010",
            "note replaced_module: leaf2 port 4|B in place of A",
            "note restarted: leaf2",
        ],
    );
    assert_eq!(judged(&now, Some(&now)), judged(&now, None));
    let during = [
        ("PM_INFO", "PortRcvErrors", &[("leaf1:1", "2")][..]),
        ("PM_DELTA", "PortRcvErrors", &[("leaf1:1", "1")]),
    ];
    assert_like(&found(&during), &["warning|PortRcvErrors 2 (up 1 while ibdiagnet ran)"]);
}

#[test]
fn a_link_is_judged_by_what_its_ends_support() {
    let rates = [
        ("leaf1:1", "2,516,19,1799,19,1799"),
        ("node1/hca0:1", "2,516,19,1799,19,1799"),
        ("leaf1:2", "2,516,19,1799,19,1799"),
        ("node2/hca0:1", "2,516,19,775,19,775"),
        ("leaf2:1", "16,1028,19,1799,17,1799"),
        ("node1/hca1:1", "16,1028,19,1799,19,1799"),
    ];
    assert_like(
        &lines(&judged(&softib_topo::read(database(&rates, &[]).as_bytes()).unwrap(), None).findings),
        &[
            "warning narrow_link|leaf2 port 1|runs at 2xHDR, and both ends support 4xHDR, which is not enabled",
            "warning slow_link|leaf1 port 1|runs at 4xEDR, and both ends support 4xHDR",
            "note slow_link|leaf1 port 2",
        ],
    );
    let line = |own: u8, far: u8| {
        format!(
            "CA: n{own} mlx5_0:\n0x{own}000 {own} 1[  ] ==( 4X 10.0 Gbps Active/ LinkUp)==> {far} 1[  ] \"n{far} mlx5_0\" ( Could be 14.0625 Gbps)\n"
        )
    };
    let reading = softib_topo::read((line(1, 2) + &line(2, 1)).as_bytes()).unwrap();
    assert_like(
        &lines(&judged(&reading, None).findings),
        &["warning slow_link|4xQDR, and both ends support 4xFDR"],
    );
}

#[test]
fn bit_errors_optics_heat_and_firmware() {
    let rates =
        [("leaf1:1", "1,7,15,255,15,255"), ("leaf1:2", "1,7,2,9,3,11"), ("leaf1:3", "4,5,15,255,15,255")];
    let modules = [
        ("leaf2:1", "\"81C\",\"80C\",2,65530,0"),
        ("leaf2:2", "\"50C\",\"80C\",65527,65530,1"),
        ("leaf2:3", "\"0C\",\"0C\",0,0,1"),
        ("leaf2:4", "\"69C\",\"80C\",65535,65530,0"),
    ];
    let boards =
        [("leaf1:1", "27,2010,1,MT_1"), ("leaf2:1", "27,2012,1,MT_1"), ("spine1:1", "27,2014,1,MT_2")];
    assert_like(
        &found(&[
            ("PHY_DB16", "field12,field13,field14,field15,field16,field17", &rates),
            (
                "CABLE_INFO",
                "Temperature,AlarmTemperatureHighThresh,RX1Power,RXPowerLowThresh,LowRX1PowerAlarm",
                &modules,
            ),
            ("TEMP_SENSING", "CurrentTemperature", &[("leaf1:1", "62"), ("spine1:1", "101")]),
            (
                "NODES_INFO",
                "FWInfo_Extended_Major,FWInfo_Extended_Minor,FWInfo_Extended_SubMinor,FWInfo_PSID",
                &boards,
            ),
            ("ERRORS_LINKS_CHECK", "Summary", &[("leaf1:1", "\"Logical state is wrong\"")]),
        ]),
        &[
            "warning bit_errors: leaf1 port 2|symbol bit error rate of 3.0e-11",
            "warning optics|leaf2 port 1|at 81 C",
            "warning optics|leaf2 port 2|-9.0 dBm on a lane, and needs -6.0",
            "warning hot_chip: spine1 is at 101 C",
            "warning ibdiagnet_error|links check found 1 error at leaf1 port 1|Logical state",
            "note bit_errors: leaf1 port 3|raw bit error rate of 4.0e-5",
            "note optics|leaf2 port 2|alarm for its received light",
            "note mixed_firmware: leaf1 has firmware 27.2010.0001, and leaf2",
        ],
    );
}

#[test]
fn one_manager_is_master() {
    let with = |managers| found(&[("SM_INFO", "SmState,Priority", managers)]);
    assert_like(&with(&[("leaf1:1", "3,5"), ("leaf2:1", "2,5")]), &[]);
    assert_like(&with(&[("leaf1:1", "3,5")]), &["note|has no standby"]);
    assert_like(&with(&[("leaf1:1", "3,5"), ("leaf2:1", "2,9")]), &["warning|the one on leaf2 has 9"]);
    assert_like(&with(&[("leaf1:1", "3,5"), ("leaf2:1", "3,5")]), &["error|leaf1 and leaf2 are each master"]);
    assert_like(&with(&[]), &["error subnet_manager: no subnet manager is master"]);
}

/// The files that ibdiagnet writes beside its database, each with one fault.
fn companions(reading: &Reading) -> [String; 5] {
    let guid = reading.topology.node(node(&reading.topology, "leaf1")).guid;
    let block =
        |port| format!("-----\nPort={port} Lid=0x0001 GUID={guid} Port Name=leaf1/U1/P{port}\n-----\n");
    [
        block(1) + "symbol_error_counter=0x0000ffff\nport_xmit_discard=0x00000000\n",
        format!(
            "Node Name=leaf1/U1\nGUID={guid}\nFWInfo_Version=0.0.0\nFWInfo_Extended_Version=27.2010.1202\n"
        ),
        format!("SM - master\n  Port=0 lid=0x0001 guid={guid} dev=54000 priority:12\n"),
        block(2)
            + "SN: S7\nTemperature: 50C\nRX1 Power: 0.050 mW, -13.010 dBm\nRX2 Power: -999.999 mW, 0.000 dBm\n",
        format!(
            "Ty : # : #IB : GUID : Raw BER : Effective BER : Symbol BER : Node Desc\nSW : 1/2/1 : 3 : {guid} : 1e-6 : 2e-9 : 2e-9 : \"a:b\"\n"
        ),
    ]
}

#[test]
fn the_files_beside_the_database_are_read_however_they_are_saved() {
    let savings: [fn(&str) -> String; 3] =
        [str::to_owned, |it| format!("\u{feff}$ cat\r\n{}", it.replace('\n', "\r\n")), str::to_uppercase];
    for save in savings {
        let mut reading = read(&[]);
        for (companion, text) in Companion::ALL.into_iter().zip(companions(&reading)) {
            companion.read(save(&text).as_bytes().into(), &reading.topology, &mut reading.health).unwrap();
        }
        let report = judged(&reading, None);
        assert_like(
            &lines(&report.findings),
            &[
                "leaf1 port 1|65,535",
                "leaf1 port 3 (cage 1/2/1|2.0e-9",
                "module S7 in leaf1 port 2|-13.0 dBm",
                "no standby",
            ],
        );
        assert!(!report.not_examined.contains(&"firmware".to_owned()));
    }
}

#[test]
fn pci_addresses_outrank_names_of_devices() {
    let with = |labels: [&str; 2], renames: bool| {
        let usual = ["B20D0F0/0/0/1", "B70D0F0/0/0/1"];
        let ports = Vec::from_iter((1..=4).flat_map(|host| {
            [0, 1]
                .map(|rail| (format!("node{host}/hca{rail}:1"), if host == 4 { labels } else { usual }[rail]))
        }));
        let rows = Vec::from_iter(ports.iter().map(|(port, label)| (&port[..], *label)));
        let mut text = database(&[], &[("PORT_HIERARCHY_INFO", "Label", &rows)]);
        if renames {
            text = text
                .replace("node4 hca0", "\0")
                .replace("node4 hca1", "node4 hca0")
                .replace('\0', "node4 hca1");
        }
        lines(&judged(&softib_topo::read(text.as_bytes()).unwrap(), None).findings)
    };
    assert_like(
        &with(["B20D0F0/0/0/1", "B70D0F0/0/0/1"], true),
        &["note rail_out_of_line|only named differently"; 2],
    );
    assert_like(&with(["B19D0F0/0/0/1", "B69D0F0/0/0/1"], false), &[]);
    assert_like(
        &with(["B70D0F0/0/0/1", "B20D0F0/0/0/1"], false),
        &[
            "warning|node4 hca0 (PCI 46:00.0) is on leaf1 port 4, where 3 of the 4 hosts have PCI 14:00.0",
            "warning|node4 hca1",
        ],
    );
}

#[test]
fn known_findings_are_accepted_until_they_get_worse() {
    let topology = recabled("", &["leaf2:5", "node3:1"], &[("node3:1", "leaf1:3", "1xedr")]);
    let worse = recabled("", &["leaf2:5", "leaf2:7", "node3:1"], &[("node3:1", "leaf1:3", "1xedr")]);
    let left = |topology, file: &str| {
        let mut report = report(topology);
        let known = Accepted::read((1..).zip(file.lines().map(str::trim))).map_err(|it| it.to_string())?;
        let unused = report.accept(topology, &known).map_err(|it| it.to_string())?;
        let kinds = report
            .findings
            .iter()
            .filter(|it| !it.accepted && it.severity != softib_plan::Severity::Note)
            .map(|it| it.kind.to_string());
        assert_eq!(report.has_fault(), kinds.clone().next().is_some());
        Ok::<_, String>((Vec::from_iter(kinds).join(" "), unused))
    };
    let saved = report(&topology);
    let json = format!("$ softib check --json\n{}\n$", serde_json::to_string_pretty(&saved).unwrap());
    let messages = Vec::from_iter(saved.findings.iter().map(|it| &it.message[..])).join("\n");
    for file in [&json, &messages, &format!("16 hosts\nwarning: narrow link (1)\n{messages}\nRoutes")] {
        assert_eq!(left(&topology, file), Ok((String::new(), vec![])), "{file}");
        assert_eq!(left(&worse, file).unwrap().0, "uneven_uplinks");
    }
    assert_eq!(
        left(&topology, "# ticket 7\nNarrow_Link node3 # slow\nuneven_uplinks"),
        Ok((String::new(), vec![]))
    );
    assert_eq!(
        left(&topology, "narrow_link leaf1:2\nuneven_uplinks,leaf2"),
        Ok(("narrow_link".to_owned(), vec![1]))
    );
    assert!(left(&topology, "narow_link node3").unwrap_err().starts_with("line 1: `narow_link` is no kind"));
    assert!(
        left(&topology, "{\"findings\": 3}").unwrap_err().contains("not what `softib check --json` prints")
    );
}

#[test]
fn an_accepted_fault_hides_no_other_on_the_same_cable() {
    const OPTICS: &str = "Temperature,RX1Power,RXPowerLowThresh";
    let report = |table, columns, cells| judged(&read(&[(table, columns, &[("leaf1:1", cells)])]), None);
    let counters = |cells| report("PM_INFO", COUNTERS, cells);
    let optics = |cells| report("CABLE_INFO", OPTICS, cells);
    let check = |table| report(table, "Summary", "bad");
    for (known, mut now, is_fault) in [
        (counters("20,0,0,0,0"), counters("15,0,0,0,0"), false),
        (counters("20,0,0,0,0"), counters("15,60000,0,0,0"), true),
        (counters("20,0,0,0,0"), counters("20,0,250,0,0"), true),
        (optics("50C,65529,65530"), optics("55C,65529,65530"), false),
        (optics("50C,65529,65530"), optics("50C,65516,65530"), true),
        (optics("50C,65529,65530"), optics("95C,65529,65530"), true),
        (check("ERRORS_LINKS_CHECK"), check("ERRORS_LINKS_CHECK"), false),
        (check("ERRORS_LINKS_CHECK"), check("ERRORS_LIDS_CHECK"), true),
    ] {
        assert!(now.has_fault());
        let json = serde_json::to_string(&known).unwrap();
        now.accept(&build(FABRIC), &Accepted::read([(1, &json[..])].into_iter()).unwrap()).unwrap();
        assert_eq!(now.has_fault(), is_fault, "{:?}", lines(&now.findings));
    }
}

#[test]
fn ibdiagnets_warnings_of_bit_errors_and_slots_are_faults() {
    let bits =
        [("leaf1:1", "BER_THRESHOLD_EXCEEDED,high"), ("leaf1:2", "BER_NO_THRESHOLD_IS_SUPPORTED,none")];
    let reading = read(&[
        ("WARNINGS_SYMBOL_BER_CHECK", "EventName,Summary", &bits),
        ("WARNINGS_PCI_DEGRADATION_CHECK", "Summary", &[("node2/hca0:1", "slow")]),
        ("WARNINGS_FW_CHECK", "Summary", &[("leaf1:1", "old")]),
    ]);
    let report = judged(&reading, None);
    assert_like(
        &lines(&report.findings),
        &["pci degradation check found 1 error at node2 hca0: slow", "symbol ber check|leaf1 port 1|high"],
    );
    assert_eq!(report.cables.len(), 1);
}

#[test]
fn a_later_run_is_not_taken_for_an_earlier_one() {
    let run = |date: &str, errors| {
        let mut reading = read(&[("PM_INFO", "SymbolErrorCounter", &[("leaf1:1", errors)])]);
        reading.health.date = Some(format!("{date} 23:43:18 UTC +0000"));
        reading
    };
    let (first, second) = (run("2025-03-31", "5000"), run("2025-04-01", "5003"));
    assert_like(&lines(&judged(&second, Some(&first)).findings), &["up 3 since"]);
    assert_eq!(judged(&first, Some(&second)), judged(&first, None));
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(0x1b), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_measurements_never_refuse_a_fabric(at: prop::sample::Index, cut in 0..20_usize, put in "[-0-9xfe,:=\"\n é]{0,24}") {
        let damaged = |text: &str, from: usize| {
            let start = from + at.index(text.len() - from);
            format!("{}{put}{}", &text[..start], &text[(start + cut).min(text.len())..])
        };
        let tables = [("PM_INFO", COUNTERS, &[("leaf1:1", "1,2,3,4,5")][..]), ("SM_INFO", "SmState,Priority", &[("leaf1:1", "3,5")])];
        let mut reading = softib_topo::read(damaged(&database(&[], &tables), database(&[], &[]).len()).as_bytes()).unwrap();
        for (companion, text) in Companion::ALL.into_iter().zip(companions(&reading)) {
            companion.read(damaged(&text, 0).as_bytes().into(), &reading.topology, &mut reading.health).unwrap();
        }
        prop_assert!(judged(&reading, None).findings.iter().all(|it| !it.message.contains('\n')));
    }
}
