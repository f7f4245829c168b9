//! What OpenSM has set outlives it, when `softib sm` was given no setting of the subnet.

use rustix::process::Signal;

use crate::management::failover::QUICK_POLLING;
use crate::support::printed::field;
use crate::support::subnet::{Manager, Setup, Subnet};
use crate::support::{Process, SOFTIB, file_of, path, wait_until};

const CONFIG: &str = "sm_priority 14\nsubnet_prefix 0xfec0000000000007\nlmc 1\nsubnet_timeout 15\n\
                      qos TRUE\nqos_sl2vl 0,1,1,15\nqos_vlarb_low 1:64\nleaf_head_of_queue_lifetime 12";
const PARTITIONS: &str = "Default=0x7fff, ipoib, mtu=5: ALL=limited, SELF=full;\n\
                          tenant=0x12, ipoib, mtu=3, Q_Key=0x77: ALL=full;\n";

fn under_opensm() -> Subnet {
    Subnet::with(Manager::OpenSm, Setup { config: CONFIG, partitions: Some(PARTITIONS), fabric: None })
}

/// All that was set in node5's port and in the switch's port that faces it, but for the manager's LID.
fn settings(subnet: &Subnet) -> Vec<String> {
    let tables = ["portinfo", "pkeys", "sl2vl", "vlarb"];
    let queries =
        ["0 1", "0,1 1"].iter().flat_map(|port| tables.map(|table| format!("smpquery -D {table} {port}")));
    let printed: String = queries.map(|query| subnet.tool_on("node5", &query)).collect();
    printed.lines().filter(|line| !line.starts_with("SMLid")).map(str::to_owned).collect()
}

fn groups(subnet: &Subnet) -> Vec<String> {
    let printed = subnet.tool_on("node5", "saquery MCMR");
    let mut records: Vec<_> = printed.split("MCMember Record dump:").skip(1).map(str::to_owned).collect();
    records.sort();
    records
}

/// Starts a standby, does `interlude` to OpenSM, kills it, and checks what is left.
fn assert_kept(arguments: &[&str], interlude: impl FnOnce(&Process, &Process)) {
    let subnet = under_opensm();
    let before = (settings(&subnet), groups(&subnet));
    assert!(before.0.iter().any(|line| line.contains("0x7fff 0x8012")) && before.1.len() == 2, "{before:?}");
    let standby = subnet.spawn("node9", &[&[SOFTIB, "sm"], arguments].concat());
    standby.wait_for_stdout("standing by");
    // OpenSM answers in order, so by now it has answered the standby too.
    assert_eq!(groups(&subnet), before.1);
    let opensm = subnet.opensm.as_ref().unwrap();
    opensm.assert_no_errors();
    interlude(&opensm.process, &standby);
    opensm.process.signal(Signal::KILL);
    standby.wait_for_stdout("subnet up");
    assert_eq!((settings(&subnet), groups(&subnet)), before);

    subnet.ask("host down node5");
    wait_until("the host has left", || standby.stdout().contains("15 adapters"));
    subnet.ask("host up node5");
    wait_until("it is back", || field(&subnet.tool_on("node5", "ibstat"), "State") == "Active");
    assert_eq!(settings(&subnet), before.0);
}

#[test]
fn a_standby_keeps_what_opensm_had_set() {
    assert_kept(&["--config", path(&file_of(QUICK_POLLING))], |_, _| {});
}

#[test]
#[ignore = "waits for as long as OpenSM would"]
fn by_default_a_standby_outwaits_a_pause_of_opensm() {
    assert_kept(&[], |opensm, standby| {
        opensm.signal(Signal::STOP);
        std::thread::sleep(std::time::Duration::from_secs(20));
        assert!(!standby.stdout().contains("is the master"), "{standby}");
    });
}

#[test]
fn a_handover_from_opensm_keeps_what_it_had_set() {
    let subnet = under_opensm();
    let before = settings(&subnet);
    subnet.run("node9", &[SOFTIB, "sm", "--once", "--priority", "15"]).success();
    assert_eq!(settings(&subnet), before);
}

#[test]
fn settings_that_can_have_no_effect_are_named() {
    let subnet = Subnet::start(&["--sm", "none"]);
    let dry_run =
        |arguments: &[&str]| subnet.run("node1", &[&[SOFTIB, "sm", "--dry-run"], arguments].concat());
    let (config, partitions) = (file_of("allow_both_pkeys TRUE"), file_of("a=1, sl=2: ALL;"));
    assert!(dry_run(&["--config", path(&config)]).success().stderr.contains("allow_both_pkeys is ignored"));
    assert!(dry_run(&["--partitions", path(&partitions)]).success().stderr.contains("sl is ignored"));

    let config = file_of(&format!("partition_config_file {}", path(&partitions)));
    let output = dry_run(&["--config", path(&config), "--tables-out", path(&partitions)]).code(2);
    assert!(output.stderr.contains("since it is an input"), "{output}");
}
