//! Guests and plain hosts as peers: by IPoIB and rdma_cm, and when a cable is pulled or a guest is killed.

use super::guest::Guest;
use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::{Output, PortCounters, wait_until};

const RPING: &str = "rping -V -S 60000";
const ROUNDS: u64 = 20;

/// A guest, or a plain host.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub cluster: &'a Cluster,
    pub host: &'a str,
    pub guest: Option<&'a Guest>,
}

impl Peer<'_> {
    #[track_caller]
    fn run(self, line: &str) -> Output {
        self.guest.map_or_else(|| self.cluster.attempt(self.host, line), |guest| guest.run(line))
    }

    #[track_caller]
    pub fn sh(self, line: &str) -> String {
        self.run(line).success().stdout
    }

    /// Each request is one packet of the interface's, and ping checks the bytes of each answer.
    #[track_caller]
    fn ping(self, other: Peer<'_>, bytes: u64) {
        let before = self.sent();
        let shown = self.sh(&format!("ping -n -c 3 -i 0.05 -w 30 -M do -p c0ffee -s {bytes} {}", other.host));
        assert!(!shown.contains("wrong data") && !shown.contains("DUP"), "{shown}");
        assert!(self.sent() - before >= 3 * bytes, "the port of {} did not count the requests", self.host);
    }

    fn sent(self) -> u64 {
        let ports = PortCounters::all_in(&self.cluster.softib("counters --json"));
        ports.iter().find(|port| port.node == format!("{} hca0", self.host)).unwrap().xmit_bytes
    }

    /// How many listen on a port, by TCP or by rdma_cm. On a plain host that includes those of rdma_cm that have gone.
    pub fn listeners(self, port: u16) -> usize {
        let listeners = match self.guest {
            Some(guest) => guest.sh("rdma resource show cm_id state LISTEN; ss -Hltn"),
            None => {
                let log = self.cluster.softib("log");
                let lines = log.lines().filter(|line| line.contains("rdma_cm listens"));
                lines.fold(self.sh("ss -Hltn"), |all, line| all + line + " ")
            }
        };
        listeners.matches(&format!(":{port} ")).count()
    }

    #[track_caller]
    fn rping(self, server: Peer<'_>, port: u16) {
        let line = format!("{RPING} -C {ROUNDS} -p {port}");
        let spines = || self.cluster.counted()[2];
        let before = spines();
        std::thread::scope(|scope| {
            scope.spawn(|| server.sh(&format!("{line} -s -a 0.0.0.0")));
            wait_until("the server listens", || server.listeners(port) != 0);
            self.sh(&format!("{line} -c -a {}", server.host));
        });
        assert!(spines() - before >= 2 * ROUNDS * 60_000);
    }
}

#[test]
#[ignore = "boots guests"]
fn guests_and_plain_hosts_are_peers() {
    let cluster = &Cluster::up(Account::current(), "--netns");
    // This starts the host's own IPoIB driver, which must give way to the guest's and then return.
    cluster.ping("node5", "node9");
    let addresses = "ibstat | grep -E 'Base lid|GUID'";
    let plain_addresses = cluster.sh("node1", addresses);
    let guests = Guest::boot_all(&cluster.0.sandbox, ["node1", "node5"]);
    let [one, other, plain] = [("node1", Some(&guests[0])), ("node5", Some(&guests[1])), ("node9", None)]
        .map(|(host, guest)| Peer { cluster, host, guest });
    let pairs = [(one, other), (other, plain), (plain, one)];

    let status = one.sh("ibstat");
    assert!(status.contains("State: Active") && status.contains("Link layer: InfiniBand"), "{status}");
    assert_eq!(one.sh(addresses), plain_addresses);

    for (port, (client, server)) in (7000..).zip(pairs) {
        client.rping(server, port);
    }
    for (mode, mtu) in [("connected", 65520), ("datagram", 2044)] {
        for peer in [one, other, plain] {
            peer.sh(&format!(
                "echo {mode} > /sys/class/net/ib0/mode; ip link set ib0 mtu {mtu}; ip neigh flush all"
            ));
        }
        pairs.iter().for_each(|(client, server)| client.ping(*server, mtu - 28));
    }
    for (client, server) in pairs {
        let shown = server.sh("ip -6 -brief addr show dev ib0");
        let address = shown.split_whitespace().nth(2).unwrap().split('/').next().unwrap();
        client.ping(Peer { host: &format!("{address}%ib0"), ..server }, 1000);
    }

    recovers_from_losing_its_only_cable(one, plain);
    is_a_dead_peer_once_killed(other, [one, plain]);
}

fn recovers_from_losing_its_only_cable(peer: Peer<'_>, other: Peer<'_>) {
    let events = peer.guest.unwrap().spawn("stdbuf -oL ibv_asyncwatch");
    events.wait_for_stdout("async event FD");
    peer.cluster.softib(&format!("link down {}", peer.host));
    events.wait_for_stdout("IBV_EVENT_PORT_ERR");
    assert!(peer.sh("ibstat").contains("State: Down"));
    peer.cluster.softib(&format!("link up {}", peer.host));
    events.wait_for_stdout("IBV_EVENT_PORT_ACTIVE");
    other.ping(peer, 1000);
    peer.rping(other, 7010);
}

/// The others have requests in flight when it dies. Its host is a plain one afterwards.
fn is_a_dead_peer_once_killed(victim: Peer<'_>, others: [Peer<'_>; 2]) {
    let guest = victim.guest.unwrap();
    std::thread::scope(|scope| {
        let clients = [(others[0], 7020), (others[1], 7021)].map(|(other, port)| {
            let line = format!("ib_write_bw -F -s 4096 -t 4 -D 100 -p {port}");
            guest.spawn(&line);
            wait_until("the server listens", || guest.sh("ss -ltn").contains(&format!(":{port} ")));
            let before = other.sent();
            let client = scope.spawn(move || other.run(&format!("{line} {}", victim.host)));
            wait_until("it writes", || client.is_finished() || other.sent() > before + 1_000_000);
            client
        });
        guest.kill_qemu();
        for output in clients.map(|client| client.join().unwrap()) {
            assert!(!output.status.success() && output.stderr.contains("Failed status 12"), "{output}");
        }
    });
    let host = Peer { guest: None, ..victim };
    for other in others {
        host.ping(other, 1000);
    }
    others[0].rping(host, 7030);
}
