//! `softib env`.

use std::process::Command;

use crate::runners::EXAMPLES;
use crate::support::{Fabric, run};

#[test]
fn its_variables_alone_put_a_process_on_the_host() {
    let fabric = Fabric::up(&[]);
    let variables = run(&mut fabric.softib(&["env", "NODE3"])).success().stdout;
    let script = format!("hostname && {EXAMPLES}/ping.sh");
    let output =
        run(Command::new("env").arg("-i").args(variables.lines()).args(["sh", "-c", &script])).success();
    assert_eq!(output.stdout.lines().next(), Some("node3"));
    assert!(
        fabric.status()["data_packets"].as_u64() > Some(0) && fabric.port("node3 hca0", 1).xmit_bytes > 0
    );
}

#[test]
fn the_users_own_preload_is_kept() {
    let fabric = Fabric::up(&[]);
    let variables = run(fabric.softib(&["env", "node1"]).env("LD_PRELOAD", "libm.so.6")).success().stdout;
    assert!(variables.lines().any(|line| line.starts_with("LD_PRELOAD=") && line.contains("libm.so.6")));
}

#[test]
fn nothing_is_printed_for_what_cannot_be_said() {
    let fabric = Fabric::up(&[]);
    let unknown = run(&mut fabric.softib(&["env", "node99"])).code(2);
    assert!(unknown.stdout.is_empty() && unknown.stderr.contains("node99"), "{unknown}");
    let broken = run(fabric.softib(&["env", "node1"]).env("PATH", "/bin:/two\nlines")).code(2);
    assert!(broken.stdout.is_empty() && broken.stderr.contains("PATH"), "{broken}");
}
