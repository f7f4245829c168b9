//! `softib sm` on a fabric that is not ours: Debian's ibsim, read back with the stock diagnostics.

use std::fs;

use crate::support::simulator::{Simulator, entries};
use crate::support::{Process, SOFTIB, command, run, shared, wait_until};
use rustix::process::Signal;
use softib_route::{Tables, check};
use softib_topo::NodeKind;

/// Three levels.
const RECIPE: &str = "fat-tree:hosts=54,radix=6";
const FIRST: Option<&str> = Some("node1 hca0");
const SECOND: Option<&str> = Some("node9 hca0");

/// Brings a public fabric up, and has the independent checker judge what the switches hold.
fn bring_up_public(name: &str, switches: u64) {
    let Some(shared) = shared::folder() else { return };
    let file = shared.join("fabrics/ibnetdiscover").join(name);
    let ibsim = Simulator::of_file(&file);
    run(&mut ibsim.sm(None, "--once")).success();
    fs::write(ibsim.path("read.dump"), ibsim.diagnose("dump_fts").stdout).unwrap();
    let mut judge = shared::script(&shared, "lftcheck.py");
    judge.args(["--ibsim", "--trials", "1", "--shifts", "1"]);
    let verdict = run(judge.arg(file).arg(ibsim.path("read.dump"))).success().json();
    assert_eq!(verdict["switches"], switches);
    assert_eq!(verdict["unreachable_pairs"], 0);
    assert_eq!(verdict["credit_loop"], false);
}

#[test]
fn a_small_real_cluster_comes_up() {
    bring_up_public("sx6036-fdr10-qdr.txt", 8);
}

#[test]
fn selene_comes_up() {
    bring_up_public("selene-compute-hdr.txt", 666);
}

#[test]
fn a_recipe_comes_up_with_the_tables_that_are_written_out() {
    let ibsim = Simulator::of_recipe(RECIPE);
    let output = run(&mut ibsim.sm(FIRST, "--once --tables-out out.dump")).success();
    assert!(output.stdout.contains("subnet up: 45 switches, 54 adapters"), "{output}");
    let links = ibsim.diagnose("iblinkinfo -l").stdout;
    assert_eq!(links.matches("Active/").count(), 2 * 3 * 54, "{links}");

    let held = entries(&ibsim.diagnose("dump_fts").stdout);
    assert_eq!(held, entries(&fs::read_to_string(ibsim.path("out.dump")).unwrap()));
    let topology = softib_topo::read(ibsim.diagnose("ibnetdiscover").stdout.as_bytes()).unwrap().topology;
    let (switches, lids) = (topology.count(NodeKind::Switch), topology.nodes().len());
    assert_eq!(held.len(), switches * lids);
    let tables = Tables::from_fn(&topology, |switch| {
        let entry = |lid| held.get(&(topology.node(switch).guid.0, lid)).copied();
        (0..=lids as u16).map(|lid| entry(lid).unwrap_or(u8::MAX)).collect()
    });
    let report = check(&topology, &tables);
    assert!(report.is_sound(), "{report}");
}

/// What a manager could have changed.
fn state(ibsim: &Simulator) -> [String; 5] {
    ["ibnetdiscover -p", "iblinkinfo", "dump_fts -n", "smpquery -D portinfo 0", "smpquery -D pkeys 0,1"]
        .map(|line| ibsim.diagnose(line).stdout)
}

#[test]
fn a_dry_run_changes_nothing() {
    let ibsim = Simulator::of_recipe(RECIPE);
    let before = state(&ibsim);
    let output = run(&mut ibsim.sm(FIRST, "--dry-run --tables-out planned.dump")).success();
    assert!(output.stdout.contains("would give 99 ports a new LID"), "{output}");
    assert_eq!(state(&ibsim), before);

    run(&mut ibsim.sm(FIRST, "--once")).success();
    let planned = entries(&fs::read_to_string(ibsim.path("planned.dump")).unwrap());
    assert_eq!(entries(&ibsim.diagnose("dump_fts").stdout), planned);
    let up = state(&ibsim);
    assert_ne!(up, before);
    fs::write(ibsim.path("p.conf"), "a=1: ALL=full;").unwrap();
    run(&mut ibsim.sm(SECOND, "--dry-run --priority 15 --partitions p.conf")).success();
    assert_eq!(state(&ibsim), up);
}

#[test]
fn it_defers_to_opensm_unless_given_a_higher_priority() {
    let ibsim = Simulator::of_recipe(RECIPE);
    // The higher GUID is OpenSM's, so that it is the master only for having come first.
    let guid = run(ibsim.client(SECOND, "ibstat").args(["-p", "ibsim0"])).success().stdout;
    let opensm = ibsim.opensm(SECOND.unwrap(), guid.trim());
    opensm.wait_for_stdout("SUBNET UP");
    let before = state(&ibsim);
    let output = run(&mut ibsim.sm(FIRST, "--once")).success();
    assert!(output.stdout.contains("standing by") && output.stdout.contains(guid.trim()), "{output}");
    assert_eq!(state(&ibsim), before);

    let ours = Process::spawn(&mut ibsim.sm(FIRST, "--priority 5"));
    ours.wait_for_stdout("subnet up");
    wait_until("OpenSM stands by", || opensm.stdout().contains("STANDBY"));
    assert!(ibsim.diagnose("sminfo").stdout.contains("priority 5 state 3"));
    assert_eq!(ibsim.diagnose("ibnetdiscover -p").stdout.lines().count(), 2 * 3 * 54);
}

#[test]
fn it_serves_until_a_signal_and_then_gives_up_its_claim() {
    let ibsim = Simulator::of_recipe(RECIPE);
    for signal in [Signal::INT, Signal::TERM] {
        let manager = Process::spawn(&mut ibsim.sm(None, ""));
        manager.wait_for_stdout("subnet up");
        assert!(ibsim.diagnose("smpquery -D portinfo 0").stdout.contains("IsSM\n"));
        assert!(ibsim.diagnose("saquery NodeRecord 1").stdout.contains("NodeRecord dump"));
        manager.signal(signal);
        manager.wait().success();
        assert!(!ibsim.diagnose("smpquery -D portinfo 0").stdout.contains("IsSM\n"));
    }
}

#[test]
fn the_options_file_and_the_partitions_that_it_names_are_applied() {
    let ibsim = Simulator::of_recipe(RECIPE);
    fs::write(ibsim.path("p.conf"), "storage=0x12: ALL_CAS=full;").unwrap();
    fs::write(ibsim.path("o.conf"), "partition_config_file p.conf\nlmc 2\nperfmgr TRUE\n").unwrap();
    let output = run(&mut ibsim.sm(SECOND, "--once --config o.conf")).success();
    assert!(output.stderr.contains("\"o.conf\": line 3: perfmgr is not supported"), "{output}");
    let lid = ibsim.diagnose("ibnetdiscover -p").stdout;
    let lid = lid.lines().find(|line| line.starts_with("CA") && line.contains("'node1 hca0'")).unwrap();
    let lid = lid.split_whitespace().nth(1).unwrap();
    assert!(ibsim.diagnose(&format!("smpquery pkeys {lid}")).stdout.contains("0: 0x7fff 0x8012 0x0000"));
    let port = ibsim.diagnose(&format!("smpquery portinfo {lid} 1")).stdout;
    assert!(port.lines().any(|line| line.starts_with("LMC") && line.ends_with(".2")), "{port}");
}

#[test]
fn what_cannot_be_done_is_refused_before_the_subnet_is_touched() {
    let ibsim = Simulator::of_recipe(RECIPE);
    let before = state(&ibsim);
    fs::write(ibsim.path("bad.conf"), "a=1: ALL;\nb=2: everyone;").unwrap();
    fs::write(ibsim.path("o.conf"), "partition_config_file gone.conf").unwrap();
    for (options, expected) in [
        ("--partitions bad.conf", "cannot use \"bad.conf\": line 2: \"everyone\" is not a member"),
        ("--config none.conf", "cannot read \"none.conf\""),
        ("--config o.conf", "override it with --partitions: cannot read \"gone.conf\""),
        ("--tables-out no/out.dump", "cannot write the tables to \"no/out.dump\""),
        ("--priority 16", "0..=15"),
        ("--port 7", "no such port; choose with --ca and --port, or --guid, from ibsim0 port 1"),
    ] {
        let output = run(&mut ibsim.sm(FIRST, &format!("--once {options}"))).code(2);
        assert!(output.stderr.contains(expected), "{output}");
    }
    assert_eq!(state(&ibsim), before);

    // The loader finds this first, and cannot use it.
    fs::write(ibsim.path("libibumad.so.3"), "").unwrap();
    let mut without_library = command(SOFTIB);
    without_library.args(["sm", "--dry-run", "--ca", "ibsim0"]).env("LD_LIBRARY_PATH", ibsim.path(""));
    let output = run(&mut without_library).code(2);
    assert!(output.stderr.contains("install the package libibumad3"), "{output}");
}
