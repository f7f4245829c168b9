//! ibdiagnet's folder: what `check` makes of it, and what a twin takes from it.

use crate::support::desk::{Desk, kinds};
use crate::support::printed::{assert_has, field};
use crate::support::{Fabric, program, shared};

const DATABASE: &str = r#"START_RUN_INFO
Date,Args
"2025-01-02 03:04:05 UTC +0000",""
END_RUN_INFO

START_NODES
NodeDesc,NumPorts,NodeType,NodeGUID,DeviceID,VendorID
"top",8,2,0x0000000000001000,54000,713
"ash HCA-1",1,1,0x0000000000002000,4123,713
"elm HCA-2",1,1,0x0000000000003000,4123,713
"elm HCA-3",1,1,0x0000000000004000,4123,713
"elm HCA-12",1,1,0x0000000000005000,4123,713
END_NODES

START_PORTS
NodeGuid,PortNum,LID,LinkWidthActv,LinkSpeedActv
0x0000000000001000,0,1,2,1
0x0000000000002000,1,2,2,1024
0x0000000000003000,1,3,2,1024
0x0000000000004000,1,4,2,1024
0x0000000000005000,1,5,2,1024
END_PORTS

START_LINKS
NodeGuid1,PortNum1,NodeGuid2,PortNum2
0x0000000000001000,1,0x0000000000002000,1
0x0000000000001000,2,0x0000000000003000,1
0x0000000000001000,3,0x0000000000004000,1
0x0000000000001000,4,0x0000000000005000,1
END_LINKS

START_PM_INFO
NodeGUID,PortNumber,SymbolErrorCounter,LinkDownedCounter
0x0000000000002000,1,65535,55
END_PM_INFO
"#;

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("run/ibdiagnet2.db_csv", DATABASE);
    let firmware = "GUID=0x0000000000002000\nFWInfo_PSID=MT_0000000223\nFWInfo_Extended_Version=20.31.354\n";
    desk.write("run/ibdiagnet2.nodes_info", firmware);
    let module =
        "# Running timestamp : 2024-12-24 01:00:00 UTC +0000\nPort=1 GUID=0x0000000000001000\nSN: S123\n";
    desk.write("run/ibdiagnet2.cables", module);
    desk
}

#[test]
fn check_lists_cables_and_accepts_what_is_known() {
    let desk = desk();
    let output = desk.run("softib check run --cables cables.csv").code(1);
    assert_has(
        &output.stdout,
        &[
            "has SymbolErrorCounter 65,535 (saturated), LinkDownedCounter 55\n  Next: reseat the cable\n",
            "The routes are softib's own",
            "Not examined: error counters on 7 of the 8 cabled ports, bit error rates,",
        ],
    );
    assert_has(&output.stderr, &["the .cables file is from another run, of 2024-12-24"]);
    assert_has(&desk.read("cables.csv"), &["\nash HCA-1,1,", ",top,1,0x0000000000001000,,S123,"]);
    assert_eq!(desk.run("softib check run --cables -").code(1).stdout, desk.read("cables.csv"));

    desk.write("known.json", desk.run("softib check run --json").code(1).stdout);
    desk.write("known.txt", &output.stdout);
    desk.write("known", "port_errors ash/mlx5_0:1\r\n");
    for file in ["known.json", "known.txt", "known"] {
        let output = desk.run(&format!("softib check run --accept {file}")).success();
        assert_has(&output.stdout, &["0 warnings, 0 notes, 1 accepted"]);
    }
    assert_has(
        &desk.run("softib check run --accept known --cables known").code(2).stderr,
        &["it is an input"],
    );
    for line in ["export run -o run/ibdiagnet2.db_csv", "route run -o run/ibdiagnet2.cables"] {
        assert_has(&desk.run(&format!("softib {line}")).code(2).stderr, &["it is an input"]);
    }
    assert_eq!(desk.read("run/ibdiagnet2.db_csv"), DATABASE);
    assert_has(&desk.run("softib check run --cables x.xlsx").code(2).stderr, &["only CSV"]);
    assert_has(
        &desk.run("softib check run --cables run/ibdiagnet2.cables").code(2).stderr,
        &["ibdiagnet wrote"],
    );
}

#[test]
fn a_twin_has_the_scans_firmware_counters_and_device_names() {
    let desk = desk();
    let fabric = Fabric::up(&[desk.path("run").to_str().unwrap()]);
    assert_has(&fabric.says("ash", "ibv_devinfo -d mlx5_0"), &["20.31.354", "MT_0000000223"]);
    assert_eq!(fabric.says("ash", "cat /sys/class/infiniband/mlx5_0/fw_ver").trim(), "20.31.0354");
    assert_has(&fabric.says("elm", "ibv_devices"), &["mlx5_1 ", "mlx5_10 ", "mlx5_9 "]);
    let counter = |name| {
        let printed = fabric.run("ash", &[&program("perfquery")]).success().stdout;
        field(&printed, name).to_owned()
    };
    assert_eq!([counter("SymbolErrorCounter"), counter("LinkDownedCounter")], ["65535", "55"]);

    fabric.ask("link counter ash/HCA-1:1 symbol_error 7");
    assert_eq!(counter("SymbolErrorCounter"), "7");
    assert_eq!(
        fabric.says("ash", "cat /sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error").trim(),
        "7"
    );
    assert_has(&fabric.attempt("link counter ash:1 errors 7").code(2).stderr, &["SymbolErrorCounter"]);
}

#[test]
fn the_shared_cases_get_their_right_answers() {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    desk.link("c", &shared.join("cases/fabrics"));
    for (arguments, code, expected) in [
        ("c/dead-leaf.txt", 1, &["missing_leaf"][..]),
        ("c/no-lids.txt", 1, &["no_lid", "single_point_of_failure"]),
        ("c/could-be.txt", 1, &["slow_link"]),
        ("c/saturated-counters.db_csv", 1, &["port_errors", "single_point_of_failure"]),
        ("c/rails-renamed.txt", 0, &["rail_out_of_line", "rail_out_of_line", "single_point_of_failure"]),
        ("c/sharp-healthy.txt --tables c/sharp-healthy-updn.fts", 0, &[]),
    ] {
        assert_eq!(kinds(&desk.run(&format!("softib check {arguments} --json")).code(code).json()), expected);
    }
    desk.link("dgx", &shared.join("fabrics/ibnetdiscover/dgx-ndr-2025.txt"));
    assert_has(
        &desk.run("softib check dgx").code(1).stdout,
        &["missing leaf (1)", "a05-p1-dgx-01", "the leaf for HCA-5"],
    );
}
