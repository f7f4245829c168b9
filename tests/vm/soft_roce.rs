//! Linux's Soft-RoCE in a guest, at the other end of a gateway's Ethernet.

use super::guest::Guest;
use super::peers::Peer;
use super::protocols::{call, checksum_of, write_and_compare};
use crate::gateway::ethernet::{Relay, start_gateway};
use crate::gateway::programs::{Crossing, End};
use crate::layers::cluster::Cluster;
use crate::layers::storage::{TARGET, serve_iser_disk};
use crate::support::account::Account;

const GUEST: &str = "10.77.0.200";
const PERFTESTS: [&str; 4] = ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"];

/// Boots a guest on a fabric that serves for nothing else, and gives it Soft-RoCE in place of its adapter.
fn boot(home: &Cluster, relay: &Relay) -> Guest {
    let [own, peer] = [relay.own(1), relay.peer(1)].map(|path| path.display().to_string());
    let wire = format!("dgram,id=wire,local.type=unix,local.path={own},remote.type=unix,remote.path={peer}");
    let arguments = ["-netdev", &wire, "-device", "virtio-net-pci,netdev=wire,romfile="];
    let guest =
        Guest::start(&home.0.sandbox, "node1", &arguments.map(|word| ["--qemu-arg", word]).concat()).ready();
    guest.sh(&format!(
        "modprobe -r mlx4_ib; modprobe -a virtio_net crc32_generic rdma_rxe
         ip addr add {GUEST}/24 dev eth0; ip link set eth0 up; rdma link add rxe0 type rxe netdev eth0"
    ));
    guest
}

/// Each round is an MTU of the Ethernet, and how many frames in a thousand it loses.
fn judge(options: &str, rounds: &[(u32, u32)], more: impl FnOnce(Crossing<'_>, &Guest, &Relay)) {
    let (relay, home) = (Relay::new(), Cluster::up(Account::current(), ""));
    let (guest, fabric) = (boot(&home, &relay), &Cluster::up(Account::current(), options));
    let server = End(Peer { cluster: &home, host: "node1", guest: Some(&guest) }, GUEST);
    let outward = Crossing { client: End::host(fabric, "node1", "10.77.0.1"), server, fabric };
    for &(mtu, loss) in rounds {
        guest.sh(&format!("ip link set eth0 mtu {mtu}"));
        let _gateway = start_gateway(fabric, &format!("{} --mtu {mtu}", relay.options(0)));
        for crossing in [outward, outward.reversed()] {
            relay.lose_per_thousand(0);
            crossing.udaddy();
            relay.lose_per_thousand(loss);
            crossing.ping();
            relay.take_counts();
            crossing.rping();
            crossing.ucmatose();
            PERFTESTS.into_iter().for_each(|program| crossing.perftest(program));
            let [lost, longest] = relay.take_counts();
            // A write's first packet has 74 bytes of headers and its ICRC.
            assert_eq!((lost != 0, longest), (loss != 0, 74 + if mtu == 1500 { 1024 } else { 4096 }));
        }
    }
    relay.lose_per_thousand(0);
    let _gateway = start_gateway(fabric, &relay.options(0));
    more(outward, &guest, &relay);
}

#[test]
#[ignore = "boots a guest"]
fn it_is_the_peer_of_an_infiniband_host() {
    judge("--netns", &[(1500, 10), (4200, 10)], |outward, guest, relay| {
        outward.refusals();
        outward.reversed().refusals();
        relay.lose_per_thousand(1);
        let (fabric, (_target, file)) = (outward.fabric, serve_iser_disk(outward.fabric));
        let disk = call(guest, &format!("iser_login 10.77.0.9 {TARGET}"));
        let written = outward.carries(8 << 20, || write_and_compare(guest, &disk));
        assert_eq!(written, fabric.sh("node9", &checksum_of(file.to_str().unwrap())).trim());
        call(guest, &format!("iser_logout 10.77.0.9 {TARGET}"));
    });
}

#[test]
#[ignore = "boots a guest"]
fn it_is_the_peer_of_a_roce_host() {
    judge("--netns --link-layer ethernet", &[(1500, 0)], |outward, _, _| {
        // These need no connection manager: they exchange their addresses by TCP.
        for program in ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"] {
            let line = format!("{program} -g 1 -c -n 20 -s 1000 -p PORT");
            for crossing in [outward, outward.reversed()] {
                let shown = crossing.connect(40_000, &line, &format!("{line} SERVER"));
                assert!(!shown.concat().contains("invalid data"), "{shown:?}");
            }
        }
    });
}
