//! Twins of real clusters, from the files in `$SOFTIB_SHARED/fabrics`. Skipped when it is unset.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::pair::Server;
use crate::support::printed::sorted;
use crate::support::report::values;
use crate::support::traffic::Counters;
use crate::support::{Fabric, Sandbox, run, shared};

const LARGE: [&str; 3] = [shared::SELENE, "dgx-ndr-2025.txt", "psmn-x5-voltaire-qdr-ddr.txt"];

#[test]
fn every_ibnetdiscover_file_gives_its_counts_and_large_ones_carry_a_pingpong() {
    let Some(fabrics) = shared_fabrics() else { return };
    let sources = fs::read_to_string(fabrics.join("SOURCES.tsv")).unwrap();
    let files = files_in(&fabrics.join("ibnetdiscover"));
    assert!(LARGE.iter().all(|large| files.iter().any(|file| file.ends_with(large))), "{files:?}");
    for file in files {
        let name = file.strip_prefix(&fabrics).unwrap().to_str().unwrap();
        let row = sources.lines().find_map(|row| row.strip_prefix(name)?.strip_prefix('\t'));
        let row = row.unwrap_or_else(|| panic!("{name} is not in SOURCES.tsv"));
        let expected: Vec<u64> = row.split('\t').take(3).map(|count| count.parse().unwrap()).collect();

        let fabric = up(&file);
        assert_eq!(counts(&fabric)[..], expected, "switches, adapters and links of {name}");
        assert_eq!(fabric.status()["hosts"], fabric.hosts().len(), "{name}");
        let has_links = expected[2] > 0;
        assert!(!has_links || fabric.status()["subnet_up"] == true, "{name}");
        if LARGE.iter().any(|large| file.ends_with(large)) {
            let hosts = sorted(fabric.hosts());
            assert_carries_a_pingpong(&fabric, &hosts[0], &hosts[hosts.len() - 1]);
        }
    }
}

#[test]
fn every_spelling_of_one_fabric_reads_the_same() {
    let Some(fabrics) = shared_fabrics() else { return };
    let is_whole_ibnetdiscover = |file: &&PathBuf| {
        file.extension().is_some_and(|extension| extension == "txt") && !file.ends_with("cut-short.txt")
    };
    let reference = sorted(up(&fabrics.join("quirks/clean.txt")).hosts());
    assert_eq!(reference.len(), 3, "{reference:?}");
    for file in files_in(&fabrics.join("quirks")).iter().filter(is_whole_ibnetdiscover) {
        let fabric = up(file);
        assert_eq!(counts(&fabric), [3, 5, 9], "{file:?}");
        assert_eq!(sorted(fabric.hosts()), reference, "{file:?}");
        let alpha = fabric.run("alpha", &["ibv_devinfo", "-v"]).success().stdout;
        assert_eq!(values(&alpha, "active_speed"), ["50.0 Gbps (64)"; 2], "{file:?}");
        assert_eq!(values(&alpha, "active_width"), ["4X (2)"; 2], "{file:?}");
        assert_carries_a_pingpong(&fabric, "alpha", "beta");
    }
}

#[test]
fn a_file_that_is_cut_short_is_reported() {
    let Some(fabrics) = shared_fabrics() else { return };
    let sandbox = Sandbox::new();
    let output = run(sandbox.softib(&["up"]).arg(fabrics.join("quirks/cut-short.txt"))).code(2);
    assert!(output.stderr.contains("cut short"), "{output}");
}

/// Runs a pingpong between the first Active ports of two hosts.
fn assert_carries_a_pingpong(fabric: &Fabric, client: &str, server: &str) {
    let pingpong = |host| {
        let info = fabric.run(host, &["ibv_devinfo"]).success().stdout;
        let (before_active, _) = info.split_once("PORT_ACTIVE").unwrap_or_else(|| panic!("{host}: {info}"));
        let last = |key| *values(before_active, key).last().unwrap();
        fabric.on(host, &["ibv_rc_pingpong", "-c", "-n", "100", "-d", last("hca_id"), "-i", last("port")])
    };
    let before = Counters::read(&mut fabric.softib(&[]));
    Server::start(&mut pingpong(server)).serve(&mut pingpong(client));
    let moved = Counters::read(&mut fabric.softib(&[])).since(&before);
    moved.assert_carried_between_any_two(409_600, &format!("a pingpong from {client} to {server}"));
}

fn shared_fabrics() -> Option<PathBuf> {
    Some(shared::folder()?.join("fabrics"))
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty(), "{folder:?} is empty");
    files
}

fn up(file: &Path) -> Fabric {
    Fabric::up(&[file.to_str().unwrap()])
}

fn counts(fabric: &Fabric) -> [u64; 3] {
    let status = fabric.status();
    ["switches", "adapters", "links"].map(|key| status[key].as_u64().unwrap())
}
