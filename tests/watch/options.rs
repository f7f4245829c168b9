//! An option has an effect, or is refused.

use crate::support::{Fabric, SOFTIB, command, run};

#[test]
fn a_named_fabric_is_never_left_for_another_port() {
    let fabric = Fabric::up(&[]);
    // Each names a port that no machine has.
    let port = ["--listen", "0", "--ca", "none"];
    for mut watch in [
        fabric.softib(&["watch"]),
        fabric.softib(&["watch", "--name", fabric.name()]),
        fabric.on("node1", &[SOFTIB, "watch", "--name", "other"]),
        fabric.on("node1", &["env", "-u", "LD_PRELOAD", SOFTIB, "watch"]),
    ] {
        let output = run(watch.args(port)).code(2);
        assert!(output.stderr.contains("this process is on none of its hosts"), "{output}");
    }
    let output = run(&mut fabric.on("node1", &[SOFTIB, "watch", "--name", "other"])).code(2);
    assert!(output.stderr.contains("'other' is not running"), "{output}");
}

#[test]
fn options_that_could_have_no_effect_are_refused() {
    for option in
        ["--listen=0", "--allow-host=a", "--interval=1s", "--m-key=1", "--ca=a", "--port=1", "--guid=1"]
    {
        let output = run(command(SOFTIB).args(["watch", "--print", "alerts", option])).code(2);
        assert!(output.stderr.contains("cannot be used with"), "{output}");
    }
    for name in ["fabric.test:9615", "http://fabric.test", "*.test"] {
        let output = run(command(SOFTIB).args(["watch", "--name", "absent", "--allow-host", name])).code(2);
        assert!(output.stderr.contains("give a whole name alone"), "{output}");
    }
}
