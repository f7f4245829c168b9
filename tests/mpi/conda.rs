//! conda-forge's libraries, which bring their own UCX, libfabric and rdma-core.

use std::fs;

use tempfile::TempDir;

use crate::mpi::launchers::placed;
use crate::mpi::settings::{assert_binds_only_on_request, home_with};
use crate::support::job::{Job, assert_survives_a_killed_rank, confine, mpirun, received, sixteen_ranks};
use crate::support::library::Library::{Mvapich, OpenMpi5};
use crate::support::library::{in_conda, osu};
use crate::support::{Fabric, run};

const MIB: u64 = 1 << 20;
const ITERATIONS: u64 = 4;

/// Each benchmark must validate each power of 16 up to `largest`, and the last host's port must count the payload.
fn assert_validated(benchmarks: &[&str], hosts: &str, largest: u64) {
    let fabric = Fabric::up(&[]);
    let counted = || received(&fabric).get("node9").copied().unwrap_or_default();
    for benchmark in benchmarks {
        let before = counted();
        let mut command = mpirun(&fabric, Mvapich, &format!("-hosts {hosts} -outfile-pattern"));
        // Other ranks' output would land in the middle of the first's lines.
        let reports = TempDir::new().unwrap();
        command.arg(reports.path().join("%r"));
        let options = format!("-c -m 16:{largest}:16 -i {ITERATIONS} -x 1");
        let output = run(command.arg(osu(benchmark)).args(options.split(' '))).success();
        let report = fs::read_to_string(reports.path().join("0")).unwrap();
        let rows: Vec<_> = report.lines().filter(|line| line.starts_with(char::is_numeric)).collect();
        let passed = |row: &&str| row.to_lowercase().contains("pass");
        assert!(rows.len() == largest.ilog(16) as usize && rows.iter().all(passed), "{report}{output}");
        assert!(counted() - before >= ITERATIONS * largest, "{benchmark} avoided the fabric");
    }
    let log = fabric.log();
    assert!(!log.contains("IBV_WC_RETRY_EXC_ERR"), "a rank waited out its retries: {log}");
}

#[test]
#[ignore = "make test-conda"]
fn mvapich_validates_osus_point_to_point() {
    assert_validated(&["pt2pt/osu_latency"], "node1,node9", MIB);
    assert_validated(&["pt2pt/osu_bw", "pt2pt/osu_bibw"], "node1,node9", MIB / 16);
}

#[test]
#[ignore = "make test-conda"]
fn mvapich_validates_osus_collectives() {
    let benchmarks = ["collective/osu_allreduce", "collective/osu_alltoall", "collective/osu_bcast"];
    assert_validated(&benchmarks, "node1:2,node5,node9", MIB / 16);
}

#[test]
#[ignore = "make test-conda"]
fn mvapich_validates_osus_one_sided() {
    assert_validated(&["one-sided/osu_acc_latency"], "node1,node9", MIB / 16);
}

#[test]
#[ignore = "make test-conda"]
fn both_pass_under_strict_with_no_hazard() {
    for library in [Mvapich, OpenMpi5] {
        let fabric = Fabric::up(&["--strict"]);
        Job::check(&fabric, library, "-host node2:2,node9:2")
            .assert_crossed(&["node2", "node2", "node9", "node9"]);
    }
}

#[test]
#[ignore = "make test-conda"]
fn mvapich_runs_sixteen_ranks() {
    let (hosts, placement) = sixteen_ranks();
    Job::check(&Fabric::up(&[]), Mvapich, &hosts).assert_crossed(&placement);
}

#[test]
#[ignore = "make test-conda"]
fn a_killed_rank_ends_an_mvapich_job() {
    assert_survives_a_killed_rank(Mvapich, "");
}

#[test]
#[ignore = "make test-conda"]
fn open_mpi_5_chooses_the_fabric() {
    let fabric = Fabric::up(&[]);
    Job::check(&fabric, OpenMpi5, "-H node2:2,node9:2").assert_crossed(&["node2", "node2", "node9", "node9"]);
    assert_eq!(placed(&fabric, OpenMpi5, "-H node1,node9 -np 3"), ["node1", "node1", "node9"]);
}

#[test]
#[ignore = "make test-conda"]
fn open_mpi_5_binds_and_limits_only_on_request() {
    assert_binds_only_on_request(OpenMpi5);
}

#[test]
#[ignore = "make test-conda"]
fn ucxs_fence_is_weak_unless_the_user_says_otherwise() {
    let fabric = Fabric::up(&[]);
    for (file, mode) in [("", "weak"), ("UCX_FENCE_MODE=strong\n", "strong")] {
        let home = home_with("ucx.conf", file);
        let mut command = fabric.on("node1", &[&in_conda("openmpi/bin/ucx_info"), "-c"]);
        let output = run(confine(&mut command).env("HOME", home.path())).success();
        assert!(output.stdout.contains(&format!("UCX_FENCE_MODE={mode}\n")), "{output}");
    }
}
