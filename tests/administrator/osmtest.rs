//! osmtest takes an inventory of the subnet, and then runs its flows against it.

use std::thread;

use crate::support::subnet::{CLUSTER, Manager, Setup, Subnet};
use crate::support::{program, run};

fn assert_passes(manager: Manager, setup: Setup) {
    let subnet = Subnet::with(manager, setup);
    let folder = tempfile::tempdir().unwrap();
    // Not the cluster's first host: the multicast flow takes it that no port exceeds 300 Gb/s.
    let host = &subnet.hosts[1];
    // With umad, the flow of all tests stops before the one for multicast.
    for (flow, name) in [("c", "Create Inventory"), ("a", "All Validations"), ("m", "Multicast")] {
        let mut command = subnet.on(host, &[&program("osmtest"), "-f", flow, "-t", "2000"]);
        command.args(["-i", "inventory", "-l", "log"]).current_dir(&folder);
        let output = run(&mut command);
        let log = std::fs::read_to_string(folder.path().join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        assert!(
            output.status.success() && output.stdout.contains(&format!("TEST \"{name}\" PASS")),
            "{output}--- end of its log\n{}",
            lines[lines.len().saturating_sub(20)..].join("\n"),
        );
    }
}

/// One test for all, since osmtest spends its time asleep, waiting for a lease to end.
#[test]
fn passes_as_it_does_against_opensm() {
    thread::scope(|scope| {
        for (manager, name) in [(Manager::BuiltIn, "built in"), (Manager::OpenSm, "OpenSM")] {
            for fabric in [None, Some(CLUSTER)] {
                let thread = thread::Builder::new().name(format!("{name} on {fabric:?}"));
                let check = move || assert_passes(manager, Setup { fabric, ..Setup::default() });
                thread.spawn_scoped(scope, check).unwrap();
            }
        }
    });
}
