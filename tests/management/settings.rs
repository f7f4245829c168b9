//! The files that an `opensm.conf` names, under OpenSM and under our manager.

use crate::support::printed::{assert_has, count, fields};
use crate::support::subnet::{Manager, Setup, Subnet};
use crate::support::{SOFTIB, command, file_of, path, run};

under_either_manager!(paths_follow_the_qos_policy, routes_do_not_turn_opposite_the_root);

const POLICY: &str = "\
port-groups
    port-group
        name: Storage
        port-guid: 0x0002c90000090001
    end-port-group
end-port-groups
qos-levels
    qos-level
        name: DEFAULT
        sl: 1
    end-qos-level
    qos-level
        name: Bulk
        sl: 2
        mtu-limit: 3
    end-qos-level
end-qos-levels
qos-match-rules
    qos-match-rule
        destination: Storage
        qos-level-name: Bulk
    end-qos-match-rule
end-qos-match-rules
qos-ulps
    any, service-id 0x6234 : 4
end-qos-ulps
";

fn paths_follow_the_qos_policy(manager: Manager) {
    let policy = file_of(POLICY);
    let config = format!("qos TRUE\nqos_policy_file {}", path(&policy));
    let subnet = Subnet::with(manager, Setup { config: &config, ..Setup::default() });
    let query = |to: &str, more: &str| {
        let (from, to) = (subnet.lid("node1"), subnet.lid(to));
        subnet.attempt_on("node1", &format!("saquery PR --slid {from} --dlid {to} {more}")).stdout
    };
    for (to, more, expected) in [
        ("node5", "", [1, 0x85]),
        ("node9", "", [2, 0x83]),
        ("node5", "--service_id 0x6234", [4, 0x85]),
        ("node9", "--service_id 0x6234", [2, 0x83]),
    ] {
        let record = query(to, more);
        assert_eq!(["sl", "mtu"].map(|name| count(&record, name)), expected, "{to} {more}");
    }
    assert!(fields(&query("node9", "--sl 1"), "dlid").is_empty());
}

fn routes_do_not_turn_opposite_the_root(manager: Manager) {
    for (root, opposite, ends) in [(2, "switch5", ["node4", "node6"]), (6, "switch3", ["node2", "node4"])] {
        let roots = file_of(&format!("0x0002c901000{root}0000\n"));
        let config = format!("routing_engine updn\nroot_guid_file {}", path(&roots));
        let subnet =
            Subnet::with(manager, Setup { fabric: Some("torus:dims=6"), config: &config, partitions: None });
        let [from, to] = ends.map(|host| subnet.lid(host));
        let route = subnet.tool(&format!("ibtracert {from} {to}"));
        assert!(route.contains(&format!("switch{root}")) && !route.contains(opposite), "{route}");
    }
}

#[test]
fn a_dry_run_beside_either_manager_lists_only_what_its_files_change() {
    for manager in [Manager::BuiltIn, Manager::OpenSm] {
        let partitions = "Default=0x7fff, ipoib: ALL=full;\n";
        let subnet = Subnet::with(manager, Setup { partitions: Some(partitions), ..Setup::default() });
        let dry_run = |more: &str| {
            let file = file_of(&format!("{partitions}{more}"));
            subnet.run("node2", &[SOFTIB, "sm", "--dry-run", "--partitions", path(&file)]).success()
        };
        let same = dry_run("");
        assert!(same.stdout.lines().count() == 1 && same.stdout.contains("would change nothing"), "{same}");
        let other = dry_run("a=1: 0x0002c90000050001=full, 0x0002c90000060000;");
        assert_has(&other.stdout, &["node5 hca0", "P_Keys 0xffff -> 0xffff,0x8001", "would change 2 ports"]);
        assert_has(&other.stderr, &["line 2: 0x0002c90000060000 is the node GUID of node6 hca0"]);
    }
}

#[test]
fn run_names_the_file_and_line_of_a_mistake() {
    let file = file_of("Default=0x7fff, ipoib, rate=21: ALL=full;\n\na=1: 0x99=full;\n");
    let output = run(command(SOFTIB).args(["run", "--partitions", path(&file), "--", "true"])).success();
    let lines =
        ["line 1: the group", "line 3: 0x0000000000000099"].map(|it| format!("{:?}: {it}", path(&file)));
    assert_has(&output.stderr, &[&lines[0], &lines[1]]);
}
