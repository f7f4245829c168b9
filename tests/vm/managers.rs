//! Guests under OpenSM, and OpenSM in a guest.

use super::guest::Guest;
use crate::support::opensm::OpenSm;
use crate::support::{Fabric, wait_until};

const ADDRESSES: &str = "ibstat | grep -E 'State|Base lid|SM lid|GUID'";

#[test]
#[ignore = "boots a guest"]
fn opensm_on_a_plain_host_brings_up_a_guests_port() {
    let fabric = Fabric::up(&["--sm", "none"]);
    let opensm = OpenSm::start(&fabric, "node9", "", &[]);
    opensm.wait_for("SUBNET UP");
    let plain = fabric.run("node1", &["sh", "-c", ADDRESSES]).success().stdout;
    assert!(plain.contains("State: Active"), "{plain}");
    let guest = Guest::boot(&fabric, "node1");
    // IPoIB has a carrier once OpenSM's administrator has let it join the broadcast group.
    wait_until("ib0 has a carrier", || guest.sh("cat /sys/class/net/ib0/carrier") == "1\n");
    assert_eq!(guest.sh(ADDRESSES), plain);
}

#[test]
#[ignore = "boots a guest"]
fn opensm_in_a_guest_brings_up_the_whole_fabric() {
    let fabric = Fabric::up(&["--sm", "none"]);
    let guest = Guest::boot(&fabric, "node1");
    assert!(guest.sh("ibstat").contains("State: Initializing"));
    let opensm = guest.spawn("modprobe ib_umad; mkdir -p /var/cache/opensm; opensm -f /run/opensm.log");
    wait_until("the subnet is up", || {
        assert!(!opensm.has_ended(), "{opensm}");
        fabric.status()["subnet_up"] == true
    });
    let guid = guest.sh("ibstat -p");
    let master = fabric.says("node9", "sminfo");
    assert!(
        master.contains(guid.trim().trim_start_matches(['0', 'x'])) && master.contains("MASTER"),
        "{master}"
    );
    // The table is too long for one MAD, so the guest's kernel sends it by RMPP.
    let nodes = fabric.says("node9", "saquery NR");
    assert_eq!(nodes.matches("Channel Adapter").count(), fabric.hosts().len(), "{nodes}");

    // A switch's trap reaches the manager, which routes round the cable.
    fabric.ask("link down leaf2:5");
    let reaches = |host: &String| fabric.attempt(&format!("path node5 {host}")).status.success();
    wait_until("every host is reached again", || fabric.hosts().iter().all(reaches));
    let server = fabric.spawn("node9", &["rping", "-s", "-C", "3"]);
    server.wait_while_alive("it listens", || fabric.log().contains("rdma_cm listens"));
    fabric.run("node5", &["rping", "-c", "-V", "-C", "3", "-a", "node9"]).success();
    server.wait().success();
}
