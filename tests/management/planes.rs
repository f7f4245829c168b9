//! An adapter with planes, which has one device for SMPs and another for GMPs.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::subnet::Subnet;
use crate::support::{Process, SOFTIB, compile, run};
use crate::watch::watcher::Watcher;

#[test]
fn the_manager_and_the_watcher_use_both_devices() {
    let real = run(Command::new("cc").arg("-print-file-name=libibumad.so.3")).success().stdout;
    let flags = ["-shared", "-fPIC", &format!("-DREAL={:?}", real.trim()), "-ldl"];
    let (library, folder) =
        (compile("planes.so", &["management/planes.c"], &flags), tempfile::tempdir().unwrap());
    symlink(library, folder.path().join("libibumad.so.3")).unwrap();
    let subnet = Subnet::start(&["--sm", "none"]);
    let on_planes = |host, words: &[&str]| {
        let mut command =
            subnet.on(host, &["env", &format!("LD_LIBRARY_PATH={}", folder.path().display()), SOFTIB]);
        command.args(words);
        command
    };

    let manager = Process::spawn(&mut on_planes("node2", &["sm"]));
    manager.wait_for_stdout("subnet up");
    assert!(manager.stderr().contains("running on smi0 port 1"), "{manager}");
    assert!(subnet.tool("saquery NR").contains("node9 hca0"));

    for device in ["hca0", "smi0"] {
        let metrics = Watcher::start(&mut on_planes("node5", &["watch", "--ca", device])).get("/metrics");
        assert_eq!(metrics.matches("\nsoftib_port_receive_bytes_total{").count(), 64);
    }
}
