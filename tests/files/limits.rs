//! Endless and oversized input to each reader, with 1 GiB of address space.

use crate::support::desk::Desk;
use crate::support::{Output, SOFTIB, Sandbox, run};

/// `repeat TEXT` is one endless line.
const PRELUDE: &str = r#"
    ulimit -v 1048576
    softib() { "$0" "$@"; }
    repeat() { yes "$1" | tr -d '\n'; }
"#;

fn capped(script: &str) -> Output {
    let (sandbox, desk) = (Sandbox::new(), Desk::new());
    run(sandbox
        .command("bash")
        .args(["-c", &format!("{PRELUDE}{script}"), SOFTIB])
        .current_dir(desk.path("")))
}

/// Each script's input, piped into `command`, gets one short message with the phrase.
#[track_caller]
fn assert_refused(command: &str, cases: &[(&str, &str)]) {
    for (script, phrase) in cases {
        let output = capped(&format!("{{ {script}; }} 2>/dev/null | softib {command}")).code(2);
        assert!(output.stderr.contains(phrase) && output.stderr.len() < 600, "no {phrase:?}: {output}");
    }
}

#[test]
fn a_fabric_has_limits_on_its_text() {
    assert_refused(
        "check -",
        &[
            ("cat /dev/zero", "standard input: line 1 is longer than the limit of 1 MiB"),
            ("echo; echo title; repeat 'x '", "line 3 is longer than the limit of 1 MiB"),
            ("yes ''", "more than the limit of 10,000,000 lines"),
            ("yes '' | tr '\\n' '\\r'", "more than the limit of 10,000,000 lines"),
            ("yes $(printf %01000d 0)", "larger than the limit of 512 MiB"),
            ("yes '' | gzip -1", "more than the limit of 10,000,000 lines"),
            ("cat /dev/urandom", "much of the file is not UTF-8"),
        ],
    );
}

#[test]
fn each_form_of_fabric_has_limits_on_its_records() {
    let database = "echo START_NODES; echo NodeGUID,NodeType,NumPorts,NodeDesc";
    let long = "$(printf %01025d 0)";
    assert_refused(
        "check -",
        &[
            (
                "seq -f 'Switch 254 \"s%g\"' 8000",
                "line 7875: the fabric has more than the limit of 2000000 ports",
            ),
            (
                "yes \"SW 1 1 0x1 4x SDR 'a'\" | head -2000001",
                "line 2000001: the fabric has more than the limit",
            ),
            (
                "seq -f \"CA 1 1 0x%g 4x SDR - SW 1 1 0x1 ( 'a' - 'b' )\" 60000",
                "line 49152: the fabric needs more than the 49151 LIDs",
            ),
            (
                &format!("{database}; seq -f 0x%g,1,1,a 60000"),
                "line 49154: the fabric needs more than the 49151",
            ),
            (
                "echo from,from_port,to,to_port; seq -f a%g,1,b,1 60000",
                "line 49152: the fabric needs more than the 49151 LIDs",
            ),
            (&format!("echo \"Switch 1 \\\"{long}\\\"\""), "line 1: a node's name or description is longer"),
            (
                &format!("echo Switch: 0x1 {long}:; echo '1 1[ ] ==( Down )==> [ ] \"\" ( )'"),
                "line 2: a node's name or description is longer than the limit of 1024 bytes",
            ),
        ],
    );
}

#[test]
fn a_json_fabric_has_limits() {
    let start = r#"echo '{"format": "softib-fabric", "version": 1,'"#;
    let node = r#"{"id":0,"kind":"switch","guid":"","system_guid":"","vendor_id":0,"device_id":0,"description":"","port_count":1,"ports":[]},"#;
    let link = r#"{"from":0,"from_port":1,"to":0,"to_port":2,"rate":""},"#;
    assert_refused(
        "check -",
        &[
            (&format!("{start}; cat /dev/zero"), "line 2 is longer than the limit of 192 MiB"),
            (&format!("{start}; yes ''"), "more than the limit of 20,000,000 lines"),
            (&format!("{start}; echo '\"nodes\":['; yes '{node}' | head -50000"), "the limit of 49151 nodes"),
            (
                &format!("{start}; echo '\"links\":['; yes '{link}' | head -1000001"),
                "the limit of 1000000 links",
            ),
            (&format!("{start}; printf '\"nodes\":\"%01000000d\"' 0"), "line 2, column"),
            (
                &format!(r#"{start}; printf '"nodes":"'; repeat '\"' | head -c 2M"#),
                "line 2: a string is longer than the limit of 1 MiB",
            ),
        ],
    );
}

#[test]
fn tables_have_limits() {
    let heading = "'Unicast lids [0-9] of switch Lid 1 guid 0x1'";
    assert_refused(
        "check --tables -",
        &[
            ("repeat x", "standard input: line 1 is longer than the limit of 256 KiB"),
            (
                "yes ''",
                "line 500001: there is more than the limit of 500,000 lines or 64 MiB without a new table",
            ),
            ("yes $(printf %010000d 0)", "64 MiB without a new table"),
            (&format!("echo {heading}; yes '0x0001 001'"), "line 500001: there is more than the limit"),
            (&format!("yes {heading}"), "line 500001: the file has more than the limit of 500,000 tables"),
        ],
    );
}

#[test]
fn lspcis_output_has_limits() {
    assert_refused(
        "pcie --lspci -",
        &[
            ("cat /dev/zero", "standard input: line 1 is longer than the limit of 64 KiB"),
            ("yes", "more than the limit of 2,000,000 lines"),
            ("yes $(printf %01000d 0)", "larger than the limit of 128 MiB"),
            (
                "yes '00:00.0 Bridge' | head -70000",
                "line 65537: the file has more than the limit of 65536 PCI",
            ),
        ],
    );
}

#[test]
fn traffic_has_limits_on_its_text() {
    assert_refused(
        "sim --traffic -",
        &[
            ("repeat 'x '", "standard input: line 1 is longer than the limit of 16 MiB"),
            ("yes ''", "more than the limit of 20,000,000 lines"),
            ("yes $(printf %01000d 0)", "larger than the limit of 512 MiB"),
            ("repeat 'x ' | head -c 16M", "line 1: expected NAME FROM TO BYTES"),
        ],
    );
}

#[test]
fn traffic_has_limits_on_its_messages() {
    let messages = "the file has more than the limit of 10,000,000 messages";
    assert_refused(
        "sim --traffic -",
        &[
            ("seq 10000001 | sed 's/$/ 0 1 1/'", &format!("line 10000001: {messages}")),
            (
                "echo Nodes 2; yes '0->1 start 0 size 1' | head -10000001",
                &format!("line 10000002: {messages}"),
            ),
            ("echo softib-traffic 1 messages=99999999999", "the limit is 10,000,000"),
            (
                "echo a wait; yes \"b wait after=$(repeat a, | head -c 19999)\" | head -5001",
                "line 5002: the file has more than the limit of 50,000,000 dependencies",
            ),
        ],
    );
}

#[test]
fn a_scenario_has_limits() {
    assert_refused(
        "run --scenario - -- true",
        &[
            ("echo restore; repeat 'x '", "standard input: line 2 is longer than the limit of 4 MiB"),
            ("yes ''", "more than the limit of 1,000,000 lines"),
            ("yes \"# $(printf %01000d 0)\"", "larger than the limit of 16 MiB"),
            (
                "echo seed 1; yes restore | head -100001",
                "line 100002: the file has more than the limit of 100,000 steps",
            ),
            ("repeat 'link ' | head -c 4M", "line 1: it has more than the limit of 100 words"),
            ("printf 'link down a %01000000d' 0", "unexpected argument"),
        ],
    );
}

#[test]
fn a_sweeps_folder_has_limits() {
    for (damage, phrase) in [
        ("truncate -s 1T kept/sweep.json", "kept/sweep.json: the file is larger than the limit of 16 MiB"),
        (
            "truncate -s 1T kept/point-1.json",
            "kept/point-1.json: the file is larger than the limit of 16 MiB",
        ),
        ("ln -sf /dev/zero kept/point-1.json", "kept/point-1.json is not a plain file"),
        ("rm kept/sweep.json; mkfifo kept/sweep.json", "kept/sweep.json is not a plain file"),
        (
            r#"sed -i "s/\"varied\":\[/&$(repeat '["a",["1","2"]],' | head -c 1600)/" kept/sweep.json"#,
            "kept/sweep.json: the sweep has over 100,000 points",
        ),
    ] {
        let sweep = "softib sweep --size 1 --vary seed=1 --out kept >/dev/null";
        let output = capped(&format!("{sweep}; {damage}; softib merge kept")).code(2);
        assert!(output.stderr.contains(phrase), "{output}");
    }
}

#[test]
fn opensms_files_have_a_limit_on_their_size() {
    for option in ["--config", "--partitions"] {
        assert_refused(&format!("run {option} /dev/stdin -- true"), &[("yes $(printf %01000d 0)", "16 MiB")]);
    }
}

#[test]
fn a_large_file_within_the_limits_is_held_once() {
    // A stray byte and a colour code each used to cost a copy of the whole.
    let padding = "printf '# \\xe9 \\e[0m\\n'; yes \"# $(printf %01000d 0)\" | head -500000";
    let output = capped(&format!("{{ softib export; {padding}; }} | softib hosts -")).success();
    assert_eq!(output.stdout.lines().count(), 16);
}
