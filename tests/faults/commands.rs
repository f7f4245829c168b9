//! Scenarios, refusals, and the Rust library.

use std::time::Duration;

use rustix::process::Signal;
use softib_testing::Fault;

use crate::faults::helpers::case;
use crate::support::{Fabric, Process, SOFTIB, Sandbox, file_of, path, run, wait_until};

fn steps_waiting(fabric: &Fabric) -> u64 {
    fabric.attempt("faults --json").success().json()["steps_waiting"].as_u64().unwrap()
}

#[test]
fn what_is_not_there_is_refused_before_anything_changes() {
    let fabric = Fabric::up(&["fat-tree:hosts=6,radix=8"]);
    let log = fabric.log();
    for (line, cause) in [
        ("link down leaf1:9", "leaf1 has no port 9, only 1 to 8"),
        ("link down leaf1:0", "has no port 0"),
        ("link down node1:2", "has no port 2"),
        ("link down leaf1:8", "leaf1 port 8 has no cable"),
        ("link down leaf1", "is a switch"),
        ("link lose nod1 1%", "did you mean node1"),
        ("link flap 0x123456789abcdef0:1", "no host, switch or adapter is named"),
        ("link degrade node1 hdr", "cannot degrade to 4xHDR"),
        ("link degrade node1 2x", "two lanes came with HDR"),
        ("switch down node1", "is no switch"),
        ("host down leaf1", "has no host named `leaf1`"),
    ] {
        assert!(fabric.attempt(line).code(2).stderr.contains(cause), "{}", fabric.attempt(line));
        let file = file_of(&format!("link down node2\nafter 1s {line}\n"));
        let error = fabric.attempt(&format!("scenario {}", path(&file))).code(2).stderr;
        assert!(error.contains(&format!("{}: line 2: ", path(&file))) && error.contains(cause), "{error}");
    }
    fabric.attempt(&format!("scenario {}", path(&file_of("link down node2\nlink cut node1\n")))).code(2);
    assert_eq!((fabric.log(), fabric.ask("faults")), (log, "the fabric has no fault\n".to_owned()));
    assert!(fabric.attempt("path node1 leaf1").code(2).stderr.contains("name two hosts"));
    assert!(
        Fabric::up(&["--sm", "none"]).attempt("manager down").code(2).stderr.contains("no built-in manager")
    );
}

#[test]
fn a_run_checks_its_scenario_before_its_command_starts() {
    let run_with = |scenario: &str| {
        run(&mut Sandbox::new().softib(&[
            "run",
            "--scenario",
            path(&file_of(scenario)),
            "--",
            "softib",
            "faults",
        ]))
    };
    let output = run_with("at 1s link down node99").code(2);
    assert!(output.stdout.is_empty() && output.stderr.contains("line 1: no host"), "{output}");
    let output = run_with("host down node5\nat 1GB host up node5").success();
    assert_eq!(output.stdout, "node5: down\n1 step still to come\n");
    assert!(output.stderr.contains("the command ended before 1 step of the scenario"), "{output}");
}

#[test]
fn steps_come_in_order_and_the_seed_decides_the_picks() {
    let fabric = Fabric::up(&[]);
    let file = file_of(
        "seed 5\nlink down random\nafter 10ms link degrade random\nat 30ms switch down random\n\
         host down random\nafter 5ms link up random\n",
    );
    let play = |options: &str| {
        fabric.ask("restore");
        fabric.ask(&format!("scenario {}{options}", path(&file)))
    };
    let story = play("");
    let endings: Vec<_> = story.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
    assert_eq!(endings, ["pulled", "1xEDR", "down", "down", "sound"]);
    let log = fabric.log();
    let faults = log.lines().filter(|line| line.contains("fault: "));
    let times: Vec<f64> =
        faults.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
    assert!(times[2] - times[1] >= 0.008 && times[5] - times[1] >= 0.018, "{log}");
    assert!(play("") == story && play(" --seed 6") != story);
}

#[test]
fn a_count_of_bytes_is_met_exactly() {
    let fabric = Fabric::up(&[]);
    // The 100th datagram of 1,500 bytes, and the 400th after it.
    let file = file_of("at 150kB link lose node9 100%\nafter 600000B link up node9\n");
    fabric.ask(&format!("scenario --background {}", path(&file)));
    let received = run(&mut case(&fabric, "unreliable_messages", "ud")).success().stdout;
    assert!(received.contains("received: 600\n"), "{received}");
    assert_eq!(steps_waiting(&fabric), 0);
}

#[test]
fn an_interrupt_or_a_restore_ends_a_scenario() {
    let fabric = Fabric::up(&[]);
    let file = file_of("link down node3\nafter 1h link down node4\n");
    let start = || {
        // A test that is started in the background inherits an ignored SIGINT.
        let player =
            Process::spawn(fabric.command("env").args(["--default-signal", SOFTIB, "scenario", path(&file)]));
        player.wait_for_stdout("is pulled");
        assert_eq!(steps_waiting(&fabric), 1);
        player
    };
    let player = start();
    player.signal(Signal::INT);
    assert!(!player.wait().status.success());
    wait_until("its steps are dropped", || steps_waiting(&fabric) == 0);
    let player = start();
    fabric.ask("restore");
    assert!(player.wait().code(2).stderr.contains("1 of its steps left"));
    assert_eq!(fabric.ask("faults"), "the fabric has no fault\n");

    let flap = Process::spawn(&mut fabric.softib(&["link", "flap", "node3", "--period", "1h"]));
    flap.wait_for_stdout("flaps");
    // A test that is started in the background inherits an ignored SIGINT.
    flap.signal(Signal::TERM);
    wait_until("its cable is back", || fabric.status()["has_faults"] == false);
}

#[test]
fn a_host_is_reachable_as_soon_as_its_cable_stops_losing() {
    let fabric = Fabric::up(&[]);
    fabric.ask("link lose node9 100%");
    fabric.attempt("path node1 node9").code(1);
    assert!(fabric.ask("status").contains("`softib faults`"));
    for line in ["link down leaf2:5", "link up leaf2:5", "restore", "path node1 node9"] {
        fabric.ask(line);
    }
}

#[test]
fn no_output_of_a_run_replaces_an_input_or_another_output() {
    let (sandbox, file) = (Sandbox::new(), file_of("restore\n"));
    for (options, cause) in [
        ("--scenario F --log F", "it is an input"),
        ("--partitions F --record F", "it is an input"),
        ("--log F --capture F", "the log goes there"),
        ("--capture -", "where the command writes too"),
    ] {
        let words = options.split(' ').map(|word| if word == "F" { path(&file) } else { word });
        let error = run(sandbox.softib(&["run"]).args(words).arg("true")).code(2).stderr;
        assert!(error.contains(cause) && std::fs::read(&file).unwrap() == b"restore\n", "{options}: {error}");
    }
}

#[test]
fn the_library_offers_the_same() {
    let fabric = softib_testing::Fabric::builder().program(SOFTIB).start().unwrap();
    let route = || fabric.route("node1", "node9").unwrap();
    let first = route();
    let cable = first.hops[0].exit().unwrap();
    fabric.apply(Fault::LinkDown(&cable)).unwrap();
    assert!(route().fault.is_none() && route().hops[0].exit() != Some(cable.clone()));
    for (fault, listed) in [
        (Fault::LinkUp(&cable), "the fabric has no fault"),
        (Fault::Flap("node2", 2, Duration::from_millis(4)), "the fabric has no fault"),
        (Fault::Degrade("node2", "1xSDR"), "degraded to 1xSDR"),
        (Fault::Lose("node2", 0.07), "degraded to 1xSDR, loses 7% of packets"),
        (Fault::SwitchDown("spine1"), "spine1: down"),
        (Fault::HostDown("node9"), "spine1: down\nnode9: down"),
        (Fault::SwitchUp("spine1"), "packets\nnode9: down"),
        (Fault::ManagerDown, "node9: down\nthe subnet manager: stopped"),
        (Fault::HostUp("node9"), "packets\nthe subnet manager: stopped"),
        (Fault::ManagerUp, "of packets"),
        (Fault::Restore, "the fabric has no fault"),
    ] {
        fabric.apply(fault).unwrap();
        let faults = run(fabric.softib().arg("faults")).success().stdout;
        assert!(faults.trim_end().ends_with(listed), "{fault:?}: {faults}");
    }
    assert!(fabric.apply(Fault::LinkDown("leaf1:99")).unwrap_err().to_string().contains("no port 99"));
    assert!(fabric.play("at soon restore").unwrap_err().to_string().contains("line 1"));
    fabric.play("link down node9\nat 1MB link up node9").unwrap();
    assert!(route().fault.unwrap().contains("unplugged") && fabric.steps_waiting().unwrap() == 1);
}
