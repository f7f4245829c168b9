"""Install softib's wheel, and run `pytest`. rping stands for your own server and client."""

import pytest
from softib import Fabric

PING = ["rping", "-V", "-C", "10"]


def test_two_hosts_exchange_data(softib_fabric: Fabric) -> None:
    server = softib_fabric.start("node9", *PING, "-s")
    softib_fabric.wait_for_log("rdma_cm listens", host="node9")
    softib_fabric.run("node1", *PING, "-c", "-a", "node9")
    assert server.wait(timeout=60) == 0
    assert any(port.node == "node9 hca0" and port.rcv_bytes > 0 for port in softib_fabric.counters())


@pytest.mark.softib("--fabric", "fat-tree:hosts=4", "--link-layer", "ethernet")
def test_a_pulled_cable_takes_the_port_down(softib_fabric: Fabric) -> None:
    softib_fabric.softib("link", "down", "node2")
    assert "PORT_DOWN" in softib_fabric.run("node2", "ibv_devinfo").stdout
