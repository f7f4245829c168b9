//! Real clusters' files, from the folder that `SOFTIB_SHARED` names. Skipped when it is unset.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::{cables, respellings};
use softib_topo::{FileError, Hosts, NodeKind, Reading, Topology, read};

fn fabrics() -> Option<PathBuf> {
    std::env::var_os("SOFTIB_SHARED").map(|shared| Path::new(&shared).join("fabrics"))
}

fn read_path(path: &Path) -> Result<Reading, FileError> {
    read(&fs::read(path).unwrap())
}

fn counts(topology: &Topology) -> [usize; 3] {
    [topology.count(NodeKind::Switch), topology.count(NodeKind::Adapter), topology.link_count()]
}

#[test]
fn every_file_gives_its_counts() {
    let Some(fabrics) = fabrics() else { return };
    let sources = fs::read_to_string(fabrics.join("SOURCES.tsv")).unwrap();
    let rows: Vec<_> = sources.lines().skip(1).filter(|row| !row.contains("\t\t")).collect();
    assert!(rows.len() > fs::read_dir(fabrics.join("ibnetdiscover")).unwrap().count());
    for row in rows {
        let fields: Vec<_> = row.split('\t').collect();
        let reading = read_path(&fabrics.join(fields[0])).unwrap_or_else(|error| panic!("{row}: {error}"));
        assert_eq!(counts(&reading.topology).map(|count| count.to_string()), fields[1..4], "{row}");
    }
}

#[test]
fn the_quirks_read_alike() {
    let Some(fabrics) = fabrics() else { return };
    let quirk = |name: &str| read_path(&fabrics.join(format!("quirks/{name}.txt")));
    let clean = quirk("clean").unwrap().topology;
    assert_eq!(counts(&clean), [3, 5, 9]);
    let hosts = Hosts::of(&clean);
    let hosts: Vec<_> = hosts.iter().map(|host| (&*host.name, host.devices.len())).collect();
    assert_eq!(hosts, [("alpha", 2), ("beta", 1), ("rack-2-gamma", 1)]);
    for name in ["cage-labels", "director-shared-switchguid", "empty-lid", "grouped", "terminal-paste"] {
        assert_eq!(quirk(name).unwrap().topology, clean, "{name}");
    }
    assert!(quirk("cut-short").unwrap_err().to_string().starts_with("line 56: the file is cut short"));
}

#[test]
fn hosts_have_all_of_their_devices() {
    let Some(fabrics) = fabrics() else { return };
    let selene = read_path(&fabrics.join("ibnetdiscover/selene-compute-hdr.txt")).unwrap();
    assert_eq!(selene.warnings, [""; 0]);
    let hosts = Hosts::of(&selene.topology);
    let devices: Vec<_> = hosts.find("luna-0195").unwrap().1.devices.iter().map(|it| &*it.name).collect();
    assert_eq!(devices, [0, 1, 2, 3, 6, 7, 8, 9].map(|number| format!("mlx5_{number}")));
    assert_eq!(hosts.iter().map(|host| host.devices.len()).sum::<usize>(), 4341 - 666);
}

#[test]
fn the_forms_of_one_fabric_agree_however_they_are_saved() {
    let Some(fabrics) = fabrics() else { return };
    let sx6036 = ["iblinkinfo.txt", "iblinkinfo-line.txt", "opensm-subnet.lst"]
        .map(|it| format!("other-forms/sx6036-{it}"));
    for (scan, others) in [
        ("ibnetdiscover/sx6036-fdr10-qdr.txt", &sx6036[..]),
        ("quirks/clean.txt", &["quirks/ibdiagnet2.lst", "quirks/ibdiagnet2.db_csv"].map(str::to_owned)),
        ("ports/plafrim-qdr-ddr.txt", &[]),
        ("ports/exporter-hdr-split81.txt", &[]),
    ] {
        let expected = cables(&read_path(&fabrics.join(scan)).unwrap().topology);
        for name in others.iter().map(String::as_str).chain([scan]) {
            for (how, text) in respellings(&fs::read_to_string(fabrics.join(name)).unwrap()) {
                let reading = read(text.as_bytes()).unwrap_or_else(|error| panic!("{name}, {how}: {error}"));
                assert_eq!(cables(&reading.topology), expected, "{name}, {how}");
            }
        }
    }
}
