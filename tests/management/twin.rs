//! A twin is faithful to its file, and safe on the machine that manages the real cluster.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::account::Account;
use crate::support::cabling::Cabling;
use crate::support::opensm::{CACHE, assert_cache_is_private};
use crate::support::printed::{assert_has, field};
use crate::support::subnet::{CLUSTER, Manager, Subnet};
use crate::support::{Fabric, Process, SOFTIB, Sandbox, file_of, path, program, run, shared};

under_either_manager!(ibnetdiscover_gives_back_the_file, ibnetdiscover_gives_back_real_clusters);

/// Cables, GUIDs, descriptions, rates and LIDs.
fn assert_faithful(manager: Manager, file: &str) {
    Subnet::twin(manager, file).discover().assert_same_as(&Cabling::read(file));
}

fn ibnetdiscover_gives_back_the_file(manager: Manager) {
    assert_faithful(manager, CLUSTER);
}

fn ibnetdiscover_gives_back_real_clusters(manager: Manager) {
    let names = ["sx6036-fdr10-qdr.txt", "dgx-ndr-2025.txt", "ufm-lab-mixed-speeds.txt"];
    for file in names.into_iter().filter_map(shared::cluster) {
        assert_faithful(manager, &file);
    }
}

/// The machine's own OpenSM files, each with its size and the time of its last change.
fn machines_files() -> Vec<(PathBuf, u64, i64, i64)> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let logs = entries("/var/log").filter(|path| path.to_string_lossy().starts_with("/var/log/opensm"));
    let stamp =
        |path: PathBuf| fs::metadata(&path).ok().map(|it| (path, it.len(), it.ctime(), it.ctime_nsec()));
    logs.chain([CACHE.into()]).chain(entries(CACHE)).filter_map(stamp).collect()
}

/// OpenSM with its default paths, and verbose enough to write its dumps.
fn assert_opensm_keeps_to_its_host(account: &Account) {
    let before = machines_files();
    run(account.softib(&["up", "--sm", "none"]).arg(account.reach(CLUSTER))).success();
    let on = |host: &str| account.softib(&["exec", host, "--"]);
    let read = |host: &str, file: &str| run(on(host).args(["cat", file]));
    assert_cache_is_private(on("yew"));

    let opensm =
        Process::spawn(on("yew").arg(account.reach(&program("opensm"))).args(["--once", "-D", "0x43"]));
    opensm.wait().success();
    assert_has(&read("yew", "/var/log/opensm.log").success().stdout, &["SUBNET UP"]);
    assert_has(&read("yew", "/var/log/opensm-lfts.dump").success().stdout, &["'birch mlx5_2'"]);
    assert_has(
        &read("yew", "/var/cache/opensm/guid2lid").success().stdout,
        &["0x0c42a10300000b21 0x0082 0x0082"],
    );
    read("ash", "/var/log/opensm.log").code(1);
    let stat = run(on("ash").arg("ibstat")).success().stdout;
    assert_eq!([field(&stat, "State"), field(&stat, "Base lid")], ["Active", "23"]);

    run(&mut account.softib(&["down"])).success();
    assert_eq!(machines_files(), before);
}

#[test]
fn opensm_needs_no_root() {
    assert_opensm_keeps_to_its_host(&Account::ordinary());
}

/// It is when the tests run as root that the machine's files are within OpenSM's reach.
#[test]
fn opensm_leaves_the_machines_files_alone() {
    assert_opensm_keeps_to_its_host(&Account::current());
}

#[test]
fn paths_in_the_machines_own_opensm_conf_lead_into_the_host_too() {
    let fabric = Fabric::up(&["--sm", "none"]);
    assert_cache_is_private(fabric.on("node1", &[]));

    // OpenSM sees a private /etc, whose options send its files to `site`.
    let (etc, site) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let options = format!("log_file {0}/sm.log\ndump_files_dir {0}\nlog_flags 0x43\n", site.path().display());
    fs::create_dir(etc.path().join("opensm")).unwrap();
    fs::write(etc.path().join("opensm/opensm.conf"), options).unwrap();
    let script = r#"mount --bind "$0" /etc && exec "$1" exec node1 -- opensm --once"#;
    let output =
        run(fabric.unshare_mounts().args(["sh", "-c", script]).arg(etc.path()).arg(SOFTIB)).success();

    assert_has(&output.stdout, &["Reading Cached Option File: /etc/opensm/opensm.conf"]);
    assert_eq!(fabric.status()["subnet_up"], true);
    assert_eq!(fs::read_dir(site.path()).unwrap().count(), 0);
    for name in ["sm.log", "opensm-lfts.dump"] {
        let found = run(Command::new("find").arg(fabric.runtime_dir()).args(["-name", name, "-size", "+0"]));
        assert_has(&found.stdout, &[site.path().join(name).to_str().unwrap()]);
    }
}

/// A chain of switches with 250 hosts on each, in ibsim's short form.
fn chain(switches: usize) -> String {
    let mut text = String::new();
    for switch in 0..switches {
        writeln!(text, "Switch 252 \"s{switch}\"").unwrap();
        (1..=250).for_each(|port| writeln!(text, "[{port}] \"h{switch}-{port}\"[1]").unwrap());
        if switch > 0 {
            writeln!(text, "[251] \"s{}\"[252]", switch - 1).unwrap();
        }
        if switch + 1 < switches {
            writeln!(text, "[252] \"s{}\"[251]", switch + 1).unwrap();
        }
        (1..=250).for_each(|port| {
            writeln!(text, "\nHca 1 \"h{switch}-{port}\"\n[1] \"s{switch}\"[{port}]\n").unwrap()
        });
    }
    text
}

#[test]
fn a_fabric_that_needs_too_many_lids_is_refused() {
    let (file, wide_lmc) = (file_of(&chain(196)), file_of("lmc 7\n"));
    for arguments in [
        &["fat-tree:hosts=49152,radix=64"][..],
        // The hosts would fit, but the switches need LIDs too.
        &["fat-tree:hosts=48000,radix=64", "--sm", "none"],
        &[path(&file)],
        &["fat-tree:hosts=400", "--config", path(&wide_lmc)],
    ] {
        let sandbox = Sandbox::new();
        let refusal = run(sandbox.softib(&["up"]).args(arguments)).code(2);
        assert_has(&refusal.stderr.replace(',', ""), &["49151"]);
        run(&mut sandbox.softib(&["status"])).code(2);
    }
}
