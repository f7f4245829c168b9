//! Folders, and input that cannot be used.

use std::fs::File;

use crate::support::desk::Desk;
use crate::support::printed::assert_has;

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
