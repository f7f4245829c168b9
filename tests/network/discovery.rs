//! The ways in which suites written for Soft-RoCE find their device and their address.

use serde_json::Value;

use crate::network::outside::{WORLD, on_a_machine};
use crate::network::two_rails;
use crate::support::{Fabric, SOFTIB, Sandbox, run};

fn roce(more: &[&str]) -> Fabric {
    Fabric::up(&[&["fat-tree:hosts=4,rails=2", "--link-layer", "ethernet"], more].concat())
}

#[test]
fn rdma_link_leads_to_an_interface_and_its_address() {
    let fabric = roce(&[]);
    assert_eq!(
        fabric.says("node2", "rdma link show"),
        "link hca0/1 state ACTIVE physical_state LINK_UP netdev roce0 \
         link hca1/1 state ACTIVE physical_state LINK_UP netdev roce1"
    );
    let link = &fabric.run("node2", &["rdma", "-j", "link", "show", "hca1/1"]).success().json()[0];
    let interface = &fabric.run("node2", &["ip", "-j", "addr", "show", "roce1"]).success().json()[0];
    assert_eq!((&link["netdev_index"], &link["netdev"]), (&interface["ifindex"], &interface["ifname"]));
    assert_eq!(fabric.says("node2", "cat /sys/class/infiniband/*/parent"), "roce0 roce1");
}

#[test]
fn rdma_agrees_with_sysfs_on_infiniband() {
    let fabric = two_rails();
    let file = |name: &str| fabric.says("node3", &format!("cat /sys/class/infiniband/hca1/{name}"));
    let show = |what| fabric.run("node3", &["rdma", "-j", what]).success().json()[1].take();
    let hex = |number: &Value| format!("{:#x}", number.as_u64().unwrap());
    let (device, link) = (show("dev"), show("link"));
    assert_eq!([&device["ifname"], &device["node_type"]], ["hca1", "ca"]);
    assert_eq!(device["node_guid"], file("node_guid"));
    assert_eq!([hex(&link["lid"]), hex(&link["sm_lid"])], [file("ports/1/lid"), file("ports/1/sm_lid")]);
    assert_eq!([&link["state"], &link["subnet_prefix"]], ["ACTIVE", "fe80:0000:0000:0000"]);
    assert_eq!(fabric.says("node3", "rdma system"), "netns shared copy-on-fork on");

    let unmanaged = Fabric::up(&["fat-tree:hosts=4", "--sm", "none"]);
    assert!(unmanaged.says("node1", "rdma link").ends_with("state INIT physical_state LINK_UP"));
}

#[test]
fn libibverbs_lists_the_devices_in_order_with_their_indexes() {
    const SCRIPT: &str = "import ctypes as c
verbs, count = c.CDLL('libibverbs.so.1'), c.c_int()
verbs.ibv_get_device_list.restype = c.POINTER(c.c_void_p)
verbs.ibv_get_device_name.restype = c.c_char_p
for device in map(c.c_void_p, verbs.ibv_get_device_list(c.byref(count))[:count.value]):
    print(verbs.ibv_get_device_name(device).decode(), verbs.ibv_get_device_index(device))";
    let fabric = Fabric::up(&["fat-tree:hosts=4,rails=4"]);
    let listed = fabric.run("node1", &["/usr/bin/python3", "-c", SCRIPT]).success().stdout;
    assert_eq!(listed, "hca0 0\nhca1 1\nhca2 2\nhca3 3\n");
}

#[test]
fn what_rdma_cannot_do_is_refused_and_explained() {
    let sandbox = Sandbox::new();
    for (line, why) in
        [("rdma link add rxe0 type rxe netdev lo", "--device-name"), ("rdma dev set hca0 name x", "lacks")]
    {
        // In a namespace, in case the request were to reach the kernel.
        let failed = run(on_a_machine(&sandbox, &[SOFTIB, "run", "--"]).args(line.split(' ')));
        assert!(failed.stderr.contains("not supported") && failed.stderr.contains(why), "{failed}");
    }
}

/// The client starts once the server listens.
fn rping_at(address: &str) -> String {
    format!(
        "rping -s -V -C 5 -a {address} & until softib log | grep -q listens; do kill -0 $! || exit 1; sleep 0.05; done
         rping -c -V -C 5 -a {address} && wait $!"
    )
}

#[test]
fn devices_take_the_names_that_a_suite_expects() {
    let fabric = roce(&["--device-name", "rxe_eth0"]);
    assert_eq!(fabric.says("node4", "ls /sys/class/infiniband"), "hca1 rxe_eth0");
    assert!(fabric.says("node4", "rdma link").starts_with("link rxe_eth0/1 state ACTIVE"));
    assert!(fabric.says("node4", "ibv_devinfo -d rxe_eth0").contains("PORT_ACTIVE"));
    fabric.says("node4", &rping_at("node4"));
    assert_ne!(fabric.status()["data_packets"], 0);

    let sandbox = Sandbox::new();
    for (names, why) in [
        ("../x", "cannot be a device's name"),
        ("HCA1", "two devices named HCA1"),
        ("a,b,c", "3 device names"),
    ] {
        let refused =
            run(&mut sandbox.softib(&["up", "fat-tree:hosts=4,rails=2", "--device-name", names])).code(2);
        assert!(refused.stderr.contains(why), "{refused}");
    }
}

#[test]
fn the_machines_own_address_means_the_host_on_roce() {
    let sandbox = Sandbox::new();
    let ping = |link_layer, address| {
        let words = [SOFTIB, "run", "--require-traffic", "--link-layer", link_layer, "--", "sh", "-c"];
        run(on_a_machine(&sandbox, &words).arg(rping_at(address)))
    };
    ping("ethernet", WORLD).success();
    let on_infiniband = ping("infiniband", WORLD).code(1);
    assert!(on_infiniband.stderr.contains("--link-layer ethernet"), "{on_infiniband}");
    let elsewhere = ping("ethernet", "198.51.100.2").code(1);
    assert!(elsewhere.stderr.contains("no interface of node1 the address 198.51.100.2"), "{elsewhere}");
}
