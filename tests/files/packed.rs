//! Files as they reach an operator: packed, from Windows, through pdsh, or some folders down.

use std::fs::{self, File};

use crate::support::desk::Desk;
use crate::support::printed::assert_has;

/// A scan and its tables in `sent/var/ibdiagnet2`, and the report on them.
fn folder() -> (Desk, String) {
    let desk = Desk::new();
    desk.write("sent/var/ibdiagnet2/log", "Running version: 2.9\n");
    desk.run("softib export -o sent/var/ibdiagnet2/scan").success();
    desk.run("softib route --engine minhop -o sent/var/ibdiagnet2/tables").success();
    let report = desk.run("softib check sent/var/ibdiagnet2 --json").success();
    assert_eq!(report.json()["routes"]["engine"], "file");
    (desk, report.stdout)
}

#[test]
fn an_archive_or_a_folder_above_reads_as_the_folder() {
    let (desk, report) = folder();
    for line in ["tar cf a.tar sent", "tar czf a.tgz -C sent .", "python3 -m zipfile -c a.zip sent"] {
        desk.run(line).success();
    }
    let assert_same = |path: &str| {
        let output = desk.run(&format!("softib check {path} --json")).success();
        assert_eq!(output.stdout, report, "{path}");
        assert_has(&output.stderr, &["var/ibdiagnet2: read scan"]);
    };
    ["sent", "a.tar", "a.tgz", "a.zip"].into_iter().for_each(assert_same);
    assert_eq!(desk.run("softib check --tables a.zip --json").success().json()["routes"]["engine"], "file");
    desk.run("gzip -r sent").success();
    assert_same("sent");

    desk.run("cp -r sent/var/ibdiagnet2 sent/var/older").success();
    assert_has(&desk.run("softib check sent").code(2).stderr, &["several fabrics' folders", "var/older"]);
}

#[test]
fn a_file_reads_the_same_in_utf_16_or_from_pdsh() {
    let desk = Desk::new();
    let scan = desk.run("softib export").success().stdout;
    let encoded =
        |text: String, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    desk.write("little", encoded(format!("\u{feff}{}", scan.replace('\n', "\r\n")), u16::to_le_bytes));
    desk.write("big", encoded(scan.clone(), u16::to_be_bytes));
    desk.write("pdsh", scan.lines().map(|line| format!("head1: {line}\n")).collect::<String>());
    desk.run("gzip -k little").success();
    for file in ["little", "big", "pdsh", "little.gz"] {
        let output = desk.run(&format!("softib export {file}")).success();
        assert_eq!((&output.stdout, &*output.stderr), (&scan, ""), "{file}");
    }
}

#[test]
fn a_damaged_or_oversized_archive_is_refused_with_the_cause() {
    let (desk, _) = folder();
    desk.write("xl/workbook.xml", "<workbook/>");
    for line in [
        "tar czf a.tgz sent",
        "python3 -m zipfile -c a.zip sent",
        "python3 -m zipfile -c plan.xlsx xl",
        "gzip -k sent/var/ibdiagnet2/scan",
    ] {
        desk.run(line).success();
    }
    for (whole, cut) in
        [("a.tgz", "cut.tgz"), ("a.zip", "cut.zip"), ("sent/var/ibdiagnet2/scan.gz", "cut.gz")]
    {
        let bytes = fs::read(desk.path(whole)).unwrap();
        desk.write(cut, &bytes[..bytes.len() * 2 / 3]);
    }
    File::create(desk.path("huge")).unwrap().set_len(3 << 30).unwrap();
    desk.run("tar cSf huge.tar huge").success();
    desk.write("a.xz", b"\xfd7zXZ\0\0\0");
    for (file, cause) in [
        ("cut.tgz", "damaged or cut short"),
        ("cut.zip", "damaged or cut short"),
        ("cut.gz", "damaged or cut short"),
        ("huge.tar", "unpacks to more than the limit of 2 GiB"),
        ("plan.xlsx", "save the sheet as CSV"),
        ("a.xz", "compressed with xz"),
    ] {
        assert_has(
            &desk.run(&format!("softib check {file}")).code(2).stderr,
            &[&format!("softib: {file}: "), cause],
        );
    }
}

#[test]
fn a_node_name_map_names_nodes_for_each_command() {
    let desk = Desk::new();
    desk.run("softib export -o scan").success();
    desk.write("map", "0x0002c90100010000 \"rack4\"\n0x0002c90000010000 \"ash mlx5_0\"\n");
    let run = |line: &str| desk.run(&format!("softib {line} --node-name-map map"));
    assert_has(
        &run("export scan --format cables").success().stdout,
        &["ash mlx5_0,1,0x0002c90000010000,rack4,1,"],
    );
    assert!(run("hosts scan").success().stdout.starts_with("ash\nnode2\n"));
    assert_has(&run("check scan --without rack4").code(1).stdout, &["rack4 is missing"]);
    desk.write("map", "0x1 \"rack4\"\n");
    assert_has(&run("check scan").success().stderr, &["map: none of its GUIDs is in scan"]);
}
