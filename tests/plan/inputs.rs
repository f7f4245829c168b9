//! Folders, and input that cannot be used.

use std::fs::File;

use serde_json::Value;

use crate::support::desk::{Desk, kinds};
use crate::support::printed::assert_has;
use crate::support::shared;

#[test]
fn a_folder_is_read_as_a_whole() {
    let desk = Desk::new();
    desk.write("d/ibdiagnet2.log", "Running version: 2.9\n");
    desk.write("d/ibdiagnet2.pkey.gz", [0x1f, 0x8b, 0, 0]);
    desk.run("softib export torus:dims=5x5 -o d/ibdiagnet2.ibnetdiscover").success();
    desk.run("softib route torus:dims=5x5 --engine minhop -o d/tables").code(1);

    let output = desk.run("softib check d --json").code(1);
    assert_eq!(
        output.stderr,
        "softib: warning: d: read ibdiagnet2.ibnetdiscover, tables; ignored ibdiagnet2.log, ibdiagnet2.pkey.gz\n"
    );
    assert_eq!(
        (&output.json()["routes"]["engine"], &output.json()["routes"]["credit_loop"]),
        (&"file".into(), &true.into())
    );
    assert_has(&desk.run("softib check d --engine dor").success().stderr, &["ibdiagnet2.pkey.gz, tables"]);

    desk.run("softib export -o d/other").success();
    assert_has(
        &desk.run("softib check d").code(2).stderr,
        &["several fabrics' files (ibdiagnet2.ibnetdiscover, other)"],
    );
    desk.write("e/notes", "none\n");
    assert_has(&desk.run("softib check e").code(2).stderr, &["e: no file in it describes a fabric"]);
    assert_has(&desk.run("softib check --tables e").code(2).stderr, &["e: there is no forwarding table"]);
}

#[test]
fn a_scan_is_compared_with_its_plan_in_each_form() {
    let desk = Desk::new();
    desk.run("softib export fat-tree:hosts=4,radix=4,rate=ndr -o plan.csv").success();
    let scan = desk.run("softib export fat-tree:hosts=4,radix=4,rate=ndr").success().stdout;
    desk.write("scan", scan.replace("2c90", "b8ce").replace("hca0", "mlx5_0"));
    let csv = desk.read("plan.csv");
    let rows: Vec<Vec<_>> = csv.lines().skip(1).map(|row| row.split(',').collect()).collect();
    let ndt = rows.iter().map(|row| format!("{},Port {},{},Port {}\n", row[0], row[1], row[3], row[4]));
    desk.write(
        "plan.ndt",
        "#StartDevice,StartPort,EndDevice,EndPort\n".to_owned() + &ndt.collect::<String>(),
    );
    let topo = rows.iter().map(|row| {
        format!("MQM9700 {}\n  P{} -> HCA_1 {} P{}\n", row[3], row[4], row[0].replace(" hca0", ""), row[1])
    });
    desk.write("plan.topo", topo.collect::<String>());
    for plan in ["plan.csv", "plan.ndt", "plan.topo"] {
        let line = format!("softib check scan --against {plan} --json");
        assert_eq!(desk.run(&line).success().json()["comparison"]["differences"], serde_json::json!([]));
        desk.write(
            plan,
            desk.read(plan).replace("node1", "nodeX").replace("node2", "node1").replace("nodeX", "node2"),
        );
        assert_eq!(kinds(&desk.run(&line).success().json()), ["moved_cable"; 2], "{plan}");
    }
    // In a folder, a scan outranks the plans beside it.
    assert_has(&desk.run("softib check .").success().stderr, &["read scan; ignored plan.csv"]);
}

#[test]
fn the_shared_cases_of_files_give_their_right_answers() {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    desk.link("c", &shared.join("cases/fabrics"));
    for (file, counts) in [
        ("plan.ndt", [2, 2, 3]),
        ("plan.topo", [2, 2, 3]),
        ("one-switch.net_dump", [1, 2, 2]),
        ("port-label.iblinkinfo", [0, 2, 1]),
        ("blanked-guid.txt", [3, 12, 16]),
    ] {
        let report = desk.run(&format!("softib check c/{file} --json")).json();
        assert_eq!(
            ["switches", "adapters", "links"].map(|key| &report[key]),
            counts.map(Value::from).each_ref(),
            "{file}"
        );
    }
    assert_has(&desk.run("softib check c/iblinkinfo-d.txt").code(2).stderr, &["only ports that are down"]);
    for (file, rails, notes) in [("spine-port-order", 4, &["port_order"][..]), ("with-sharp", 2, &[])] {
        let plan = format!("rail-optimised:hosts=4,rails={rails},hosts-per-leaf=2,radix=8");
        let report =
            desk.run(&format!("softib check c/asbuilt-{file}.txt --against {plan} --json")).success().json();
        let differences = report["comparison"]["differences"].as_array().unwrap();
        assert_eq!(Vec::from_iter(differences.iter().map(|it| &it["kind"])), notes);
    }
}

#[test]
fn bad_input_is_named_and_leaves_the_output_alone() {
    let desk = Desk::new();
    let scan = desk.run("softib export").success().stdout;
    desk.write("cut", &scan[..scan.len() * 2 / 3]);
    desk.write("crossed", scan.replacen("\"S-0002c90200010000\"[1]", "\"S-0002c90200010000\"[3]", 1));
    desk.write("binary", [0x7f, b'E', b'L', b'F', b'\n', 2, 0, 0]);
    File::create(desk.path("huge")).unwrap().set_len(1 << 40).unwrap();
    desk.write("out", "precious");
    for (file, cause) in [
        ("cut", "the file is cut short"),
        ("crossed", "has another cable on line"),
        ("binary", "line 2: there is a zero byte, so the file is binary"),
        ("huge", "larger than the limit of 512 MiB"),
    ] {
        for line in [
            format!("softib check {file}"),
            format!("softib route {file} -o out"),
            format!("softib export {file} -o out"),
        ] {
            let output = desk.run(&line).code(2);
            assert_has(&output.stderr, &[&format!("softib: {file}: "), cause]);
            assert_eq!((&*output.stdout, &*desk.read("out")), ("", "precious"));
        }
    }
    assert_has(&desk.run("softib check --tables huge").code(2).stderr, &["larger than the limit of 16 GiB"]);
    assert_has(
        &desk.run("softib route torus --engine ftree -o out").code(2).stderr,
        &["ftree declines", "from switch1 port"],
    );
    assert_eq!(desk.read("out"), "precious");
}

#[test]
fn the_fabrics_own_file_is_never_replaced() {
    let desk = Desk::new();
    desk.run("softib export -o scan").success();
    let before = desk.read("scan");
    assert_has(&desk.run("softib route scan -o ./scan").code(2).stderr, &["since it is an input"]);
    assert_eq!(desk.read("scan"), before);
}
