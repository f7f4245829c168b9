//! A device that is named `mlx5_*` has that driver's GID table.

use crate::roce::ETHERNET;
use crate::support::Fabric;
use crate::support::pair::Server;
use crate::support::printed::assert_has;

fn up() -> Fabric {
    Fabric::up(&[&["fat-tree:hosts=4,rails=2", "--device-name", "mlx5_0"][..], &ETHERNET].concat())
}

#[test]
fn each_address_has_an_entry_of_each_version() {
    let fabric = up();
    let address = fabric.says("node2", "hostname -i | cut -d ' ' -f 1");
    assert_has(
        &fabric.says("node2", "ibv_devinfo -v -d mlx5_0"),
        &[
            "GID[ 0]: fe80:",
            "GID[ 1]: fe80::",
            "RoCE v1 GID[ 1]",
            "RoCE v2 GID[ 2]",
            &format!("RoCE v1 GID[ 3]: ::ffff:{address}, RoCE v2"),
        ],
    );
    let interfaces = |device| {
        fabric.says("node2", &format!("cat /sys/class/infiniband/{device}/ports/1/gid_attrs/ndevs/*"))
    };
    assert_eq!([interfaces("mlx5_0"), interfaces("hca1")], ["roce0 roce0 roce0 roce0", "roce1 roce1"]);
}

#[test]
fn data_moves_by_each_entry() {
    let fabric = up();
    for index in ["0", "1", "2", "3"] {
        let pingpong =
            |host| fabric.on(host, &["ibv_rc_pingpong", "-c", "-n", "5", "-d", "mlx5_0", "-g", index]);
        Server::start(&mut pingpong("node2")).serve(&mut pingpong("node1"));
    }
    assert!(!fabric.log().contains("failure"), "{}", fabric.log());
}

#[test]
fn rdma_cm_finds_the_ipv4_entry() {
    let script = "softib exec node2 -- rping -s -V -C 5 &
        until softib log | grep -q listens; do kill -0 $!; sleep 0.05; done
        rping -c -V -C 5 -a node2; wait $!";
    up().says("node1", script);
}

#[test]
fn an_empty_entry_is_explained() {
    let fabric = up();
    fabric.says("node1", "cat /sys/class/infiniband/mlx5_0/ports/1/gids/4");
    assert_has(&fabric.log(), &["GID index 4, which is empty", "2 (v1) and 3 (v2)"]);
}
