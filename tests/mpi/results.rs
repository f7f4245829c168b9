//! Debian's libraries give right results, and move them across the fabric.

use std::env;

use crate::support::job::{Job, assert_survives_a_killed_rank, mpirun, received, sixteen_ranks};
use crate::support::library::Library::{Mpich, OpenMpi};
use crate::support::opensm::OpenSm;
use crate::support::{Fabric, refuse_vm_copy, run, shared};

/// Without `osc`, one-sided operations would still go over UCX.
const LIBFABRIC: &str = "--mca pml cm --mca mtl ofi --mca osc pt2pt";
const TWO_BY_TWO: [&str; 4] = ["node1", "node1", "node9", "node9"];

#[test]
fn open_mpi_chooses_ucx() {
    let fabric = Fabric::up(&[]);
    Job::check(&fabric, OpenMpi, "-H node1:2,node9:2").assert_crossed(&TWO_BY_TWO);
}

#[test]
fn open_mpi_uses_libfabric_on_request() {
    let fabric = Fabric::up(&[]);
    Job::check(&fabric, OpenMpi, &format!("{LIBFABRIC} -H node1:2,node9:2")).assert_crossed(&TWO_BY_TWO);
    Job::check(&fabric, OpenMpi, "--mca pml cm --mca mtl ofi -H node1,node9")
        .assert_crossed(&["node1", "node9"]);
}

#[test]
fn mpich_chooses_the_fabric() {
    let fabric = Fabric::up(&[]);
    Job::check(&fabric, Mpich, "-hosts node1:2,node9:2").assert_crossed(&TWO_BY_TWO);
}

#[test]
fn each_library_passes_under_strict_with_no_hazard() {
    for (seed, library, options) in [("1", OpenMpi, ""), ("2", OpenMpi, LIBFABRIC), ("3", Mpich, "")] {
        let fabric = Fabric::up(&["--strict", "--seed", seed]);
        Job::check(&fabric, library, &format!("{options} -host node1:2,node9:2")).assert_crossed(&TWO_BY_TWO);
    }
}

#[test]
fn every_host_connects_to_every_other() {
    let fabric = Fabric::up(&[]);
    let mut command = mpirun(&fabric, OpenMpi, &format!("-H {}", fabric.hosts().join(",")));
    run(command.arg(OpenMpi.build("all_to_all", "mpi/all_to_all.c"))).success();
    assert!(received(&fabric).values().all(|bytes| *bytes >= 3 * 15 * 4096));
}

#[test]
fn sixteen_ranks_on_eight_hosts() {
    let (hosts, placement) = sixteen_ranks();
    Job::check(&Fabric::up(&[]), OpenMpi, &hosts).assert_crossed(&placement);
}

#[test]
fn where_cross_process_copies_are_refused() {
    let fabric = Fabric::up(&[]);
    let mut command = mpirun(&fabric, OpenMpi, "-H node1,node9");
    Job::run(&fabric, command.args([refuse_vm_copy(), OpenMpi.check()])).assert_crossed(&["node1", "node9"]);
}

#[test]
fn with_opensm_as_the_manager() {
    let fabric = Fabric::up(&["--sm", "none"]);
    let opensm = OpenSm::start(&fabric, "node16", "", &[]);
    opensm.wait_for("SUBNET UP");
    assert_both_stacks_cross(&fabric, ["node1", "node9"]);
}

/// cedar has two cables, and elm has one on its second port.
#[test]
fn on_a_twin_with_uneven_hosts() {
    let fabric = Fabric::up(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/management/cluster.txt")]);
    assert_both_stacks_cross(&fabric, ["cedar", "elm"]);
}

#[test]
fn on_a_real_clusters_twin() {
    let Some(selene) = shared::cluster(shared::SELENE) else { return };
    let fabric = Fabric::up(&[&selene]);
    let hosts = fabric.hosts();
    assert_both_stacks_cross(&fabric, [&hosts[0], &hosts[hosts.len() / 2]]);
}

fn assert_both_stacks_cross(fabric: &Fabric, hosts: [&str; 2]) {
    for options in ["", LIBFABRIC] {
        Job::check(fabric, OpenMpi, &format!("{options} -H {}", hosts.join(","))).assert_crossed(&hosts);
    }
}

#[test]
fn a_killed_rank_ends_an_open_mpi_job() {
    assert_survives_a_killed_rank(OpenMpi, "");
}

#[test]
fn a_killed_rank_ends_a_job_over_libfabric() {
    assert_survives_a_killed_rank(OpenMpi, LIBFABRIC);
}

#[test]
fn a_killed_rank_ends_an_mpich_job() {
    assert_survives_a_killed_rank(Mpich, "");
}

#[test]
fn a_job_that_names_no_host_stays_on_one() {
    let job = Job::check(&Fabric::up(&[]), OpenMpi, "-np 4");
    job.assert_quiet();
    assert_eq!(job.placement, ["node1"; 4]);
}
