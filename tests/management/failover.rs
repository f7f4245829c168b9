//! Several managers on one subnet: election, handover, and a master's death.

use rustix::process::Signal;

use crate::management::forwarding::Tables;
use crate::management::programs::{Events, Stream, assert_delivered};
use crate::support::cabling::Cabling;
use crate::support::opensm::OpenSm;
use crate::support::printed::{count, field};
use crate::support::subnet::{Manager, Setup, Subnet};
use crate::support::{Process, SOFTIB, file_of, path, wait_until};

/// By default a standby gives OpenSM 40 s.
pub const QUICK_POLLING: &str = "sminfo_polling_timeout 1000\npolling_retry_number 3\n";

fn softib_sm(subnet: &Subnet, host: &str, priority: u8) -> Process {
    subnet.spawn(host, &[SOFTIB, "sm", "--priority", &priority.to_string()])
}

fn opensm(subnet: &Subnet, host: &str, priority: u8) -> OpenSm {
    OpenSm::start(subnet, host, &format!("sm_priority {priority}"), &[])
}

#[track_caller]
fn wait_for_state(subnet: &Subnet, lid: u64, state: &str) {
    wait_until(&format!("the manager at LID {lid} is {state}"), || {
        subnet
            .attempt_on("node1", &format!("sminfo -t 100 {lid}"))
            .stdout
            .contains(&format!("SMINFO_{state}"))
    });
}

fn wait_until_up(subnet: &Subnet) {
    wait_until("the subnet is up", || subnet.status()["subnet_up"] == true);
}

/// Waits until the manager at `lid` is master, every host knows it, and its SA answers.
#[track_caller]
fn wait_for_master(subnet: &Subnet, lid: u64) {
    wait_for_state(subnet, lid, "MASTER");
    for host in &subnet.hosts {
        subnet.wait_for_port(host, &[("SM lid", &lid.to_string())]);
    }
    wait_until("the SA answers", || {
        subnet.attempt_on("node1", "saquery -t 200 NR").stdout.contains("node9 hca0")
    });
}

/// Returns when a master has made the port Active again.
fn bounce_cable(subnet: &Subnet, host: &str) {
    let cabling = subnet.discover();
    let (leaf, port) = cabling.socket_of(host);
    subnet.tool(&format!("ibportstate {} {port} reset", leaf.lid()));
    subnet.wait_for_port(host, &[("State", "Active")]);
}

fn master_lid(subnet: &Subnet) -> u64 {
    count(&subnet.tool("ibstat"), "SM lid")
}

/// What a change of master must not disturb.
struct Users {
    cabling: Cabling,
    streams: [Stream; 2],
    events: Events,
}

impl Users {
    fn start(subnet: &Subnet) -> Self {
        let streams = [["node2", "node9"], ["node15", "node6"]].map(|hosts| Stream::start(subnet, hosts));
        Self { cabling: subnet.discover(), streams, events: Events::watch(subnet, "node9") }
    }

    #[track_caller]
    fn assert_undisturbed(&self, subnet: &Subnet) {
        subnet.discover().assert_same_as(&self.cabling);
        Tables::read(subnet).assert_hosts_reach_everything(&self.cabling);
        self.streams.iter().for_each(Stream::assert_flowing);
        assert_eq!(self.events.disruptions(), [""; 0]);
    }
}

/// Kills a master whose standby is at `heir`. The manager's own tests time this, on a virtual clock.
#[track_caller]
fn assert_takeover(subnet: &Subnet, master: &Process, heir: u64) {
    let users = Users::start(subnet);
    master.signal(Signal::KILL);
    subnet.wait_for_port("node9", &[("SM lid", &heir.to_string())]);
    wait_for_master(subnet, heir);
    users.assert_undisturbed(subnet);

    bounce_cable(subnet, "node12");
}

#[test]
fn our_standby_takes_over_from_our_master() {
    let subnet = Subnet::start(&["--sm", "none"]);
    let master = softib_sm(&subnet, "node16", 5);
    wait_until_up(&subnet);
    assert_delivered(&subnet, ["node1", "node9"], "");
    let _standby = softib_sm(&subnet, "node5", 1);
    wait_for_state(&subnet, subnet.lid("node5"), "STANDBY");
    assert_takeover(&subnet, &master, subnet.lid("node5"));
}

#[test]
fn our_standby_takes_over_from_opensm() {
    let subnet = Subnet::start(&["--sm", "none"]);
    let master = opensm(&subnet, "node16", 5);
    master.wait_for("SUBNET UP");
    let config = file_of(QUICK_POLLING);
    let _standby = subnet.spawn("node5", &[SOFTIB, "sm", "--priority", "1", "--config", path(&config)]);
    wait_for_state(&subnet, subnet.lid("node5"), "STANDBY");
    assert_takeover(&subnet, &master.process, subnet.lid("node5"));
}

#[test]
fn the_built_in_manager_hands_over_to_opensm_and_outlives_it() {
    let subnet = Subnet::with(Manager::BuiltIn, Setup { config: QUICK_POLLING, ..Setup::default() });
    let (built_in, users) = (master_lid(&subnet), Users::start(&subnet));
    let master = opensm(&subnet, "node16", 5);
    master.wait_for("SUBNET UP");
    wait_for_master(&subnet, subnet.lid("node16"));
    users.assert_undisturbed(&subnet);
    wait_for_state(&subnet, built_in, "STANDBY");
    assert_takeover(&subnet, &master.process, built_in);
}

#[test]
fn handover_goes_both_ways_with_opensm() {
    let subnet = Subnet::start(&["--sm", "none"]);
    let _first = softib_sm(&subnet, "node5", 1);
    wait_until_up(&subnet);
    let users = Users::start(&subnet);
    let [first, second, third] = ["node5", "node16", "node10"].map(|host| subnet.lid(host));

    let opensm = opensm(&subnet, "node16", 5);
    opensm.wait_for("SUBNET UP");
    wait_for_master(&subnet, second);
    wait_for_state(&subnet, first, "STANDBY");
    users.assert_undisturbed(&subnet);

    let _third = softib_sm(&subnet, "node10", 9);
    wait_for_master(&subnet, third);
    wait_for_state(&subnet, second, "STANDBY");
    wait_for_state(&subnet, first, "STANDBY");
    users.assert_undisturbed(&subnet);
}

#[test]
fn opensm_stands_by_for_a_higher_priority() {
    let subnet = Subnet::start(&["--priority", "9"]);
    let built_in = master_lid(&subnet);
    let standby = opensm(&subnet, "node16", 5);
    standby.wait_for("Entering STANDBY state");
    assert!(subnet.tool("sminfo").contains("priority 9 state 3"));
    assert_eq!(master_lid(&subnet), built_in);
}

under_either_manager!(by_default_softib_sm_defers_to_a_running_master);

/// node1 has the lowest GUID, and so would win an election between equal priorities.
fn by_default_softib_sm_defers_to_a_running_master(manager: Manager) {
    let subnet = Subnet::up(manager);
    let master = master_lid(&subnet);
    let standby = subnet.spawn("node1", &[SOFTIB, "sm"]);
    standby.wait_for_stdout("standing by");

    // A master hands over at the end of a sweep, so make it sweep.
    bounce_cable(&subnet, "node12");
    assert_eq!(field(&subnet.tool_on("node12", "ibstat"), "SM lid"), master.to_string());
    assert!(subnet.tool(&format!("sminfo {master}")).contains("SMINFO_MASTER"));
}

#[test]
fn a_single_run_with_a_higher_priority_waits_for_the_handover() {
    for manager in [Manager::BuiltIn, Manager::OpenSm] {
        let subnet = Subnet::up(manager);
        let output = subnet.run("node2", &[SOFTIB, "sm", "--once", "--priority", "5"]).success();
        assert!(output.stdout.contains("subnet up"), "{}", output.stdout);
    }
}
