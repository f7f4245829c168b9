//! A recorded job is replayed by the simulator.

use std::collections::BTreeMap;
use std::fs;

use crate::support::job::confine;
use crate::support::library::Library::OpenMpi;
use crate::support::{Sandbox, run};

/// What MPI and UCX may add between two hosts. The pairs' payloads differ by more.
const OVERHEAD: u64 = 16 << 10;

#[test]
fn an_open_mpi_job_replays_with_its_bytes_and_feels_oversubscription() {
    let (sandbox, folder) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let hosts = ["node1", "node2", "node3", "node5", "node6", "node7"];
    let mut job = sandbox.softib(&[
        "run",
        "--require-traffic",
        "--record",
        "job",
        "--",
        &OpenMpi.mpirun(),
        "-H",
        &hosts.join(","),
    ]);
    run(confine(&mut job).arg(OpenMpi.build("uneven", "mpi/uneven")).current_dir(&folder)).success();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let replay = |fabric: &str, scale: &str| {
        let arguments = ["sim", fabric, "--traffic", "job", "--flows", "flows", "--json", "--set", scale];
        let summary = run(sandbox.softib(&arguments).current_dir(&folder)).success().json();
        assert_eq!(summary["completed"], summary["flows"]);
        let mut bytes = BTreeMap::<_, u64>::new();
        for row in csv::Reader::from_path(folder.path().join("flows")).unwrap().records().map(Result::unwrap)
        {
            *bytes.entry((row[2].to_owned(), row[4].to_owned())).or_default() +=
                row[6].parse::<u64>().unwrap();
        }
        for (from, to) in
            (0..6).flat_map(|from| (0..6).map(move |to| (from, to))).filter(|(from, to)| from != to)
        {
            let payload = ((from as u64 + 1) << 17) + ((to as u64) << 15) + (u64::from(to == from + 3) << 25);
            let found = bytes[&(hosts[from].to_owned(), hosts[to].to_owned())];
            assert!((payload..payload + OVERHEAD).contains(&found), "{from} to {to}: {found} for {payload}");
        }
        summary["duration_us"].as_f64().unwrap()
    };
    let [full, thin] = ["1", "4"]
        .map(|ratio| format!("fat-tree:hosts=8,hosts-per-leaf=4,levels=2,rate=sdr,oversubscription={ratio}"));
    // With the delays, the times depend on how busy the machine was.
    assert!(replay(&thin, "compute-scale=0") > 1.5 * replay(&full, "compute-scale=0"));
    assert!(replay(&full, "compute-scale=1") > replay(&full, "compute-scale=0"));
}
