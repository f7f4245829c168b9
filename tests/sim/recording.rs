//! `run --record` with stock verbs programs.

use std::fs;

use crate::support::printed::assert_has;
use crate::support::{SOFTIB, Sandbox, run};

#[test]
fn a_pingpong_is_a_chain_that_takes_longer_on_a_longer_path() {
    let (sandbox, folder) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let pingpong = "ibv_rc_pingpong -n 50 -s 1000";
    let script =
        format!("{pingpong} & until \"$0\" exec node9 -- {pingpong} node1; do sleep 0.1; done; wait; exit 3");
    let recorded = run(sandbox
        .softib(&["run", "--record", "job", "--", "sh", "-c", &script, SOFTIB])
        .current_dir(&folder));
    assert_has(&recorded.code(3).stderr, &["recorded 100 requests"]);
    let file = fs::read_to_string(folder.path().join("job")).unwrap();
    assert_eq!([" node1 node9 1000", " node9 node1 1000"].map(|text| file.matches(text).count()), [50, 50]);
    assert_eq!(file.matches(" after=").count(), 99, "{file}");

    let duration = |hosts| {
        let arguments = ["sim", "-t", "job", "--set", "compute-scale=0", "--json", "--hosts", hosts];
        run(sandbox.softib(&arguments).current_dir(&folder)).success().json()["duration_us"].as_f64().unwrap()
    };
    // Each message crosses two more switches, of 90 ns, and two more cables, of 25.
    assert!((duration("node1,node9") - duration("node1,node2") - 100.0 * 0.23).abs() < 0.001);
}

#[test]
fn a_file_that_cannot_be_written_stops_the_run_before_it_starts() {
    let output =
        run(&mut Sandbox::new().softib(&["run", "--record", "/nonexistent/job", "--", "echo", "ran"]))
            .code(2);
    assert_has(&output.stderr, &["cannot write the recording"]);
    assert_eq!(output.stdout, "");
}
