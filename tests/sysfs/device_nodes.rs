//! The files in `/dev/infiniband`.

use crate::support::Fabric;

#[test]
fn each_is_a_character_device_with_the_number_that_sysfs_gives() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sysfs/device_nodes.py");
    let numbers = Fabric::up(&["fat-tree:hosts=4,rails=2"])
        .run("node2", &["/usr/bin/python3", script])
        .success()
        .stdout;
    assert_eq!(
        numbers,
        "issm0=231:64 issm1=231:65 rdma_cm=10:254 umad0=231:0 umad1=231:1 uverbs0=231:192 uverbs1=231:193\n"
    );
}
