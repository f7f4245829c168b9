//! This machine's adapters, from sysfs.

use std::fs;
use std::path::Path;

use softib_topo::pcie::{Adapter, Slot};
use softib_topo::{natural_order, printable};
use softib_wire::{Rate, Speed, Width};

const DEVICES: &str = "/sys/class/infiniband";

pub fn adapters() -> Vec<Adapter> {
    let devices = fs::read_dir(DEVICES).into_iter().flatten().flatten().map(|entry| entry.path());
    // Software devices have no slot, and virtual functions none of their own.
    let physical =
        devices.filter(|path| path.join("device/vendor").exists() && !path.join("device/physfn").exists());
    let mut adapters: Vec<_> = physical.map(|path| adapter(&path)).collect();
    adapters.sort_by(|a, b| natural_order(&a.name, &b.name));
    adapters
}

fn adapter(path: &Path) -> Adapter {
    let ports = fs::read_dir(path.join("ports")).into_iter().flatten().flatten().map(|entry| entry.path());
    // A port that is down reports a rate that means nothing.
    let up = ports.filter(|port| !text(&port.join("state")).contains("DOWN"));
    let slot = |folder: &str, which: &str| {
        let file = |what| text(&path.join(format!("{folder}/{which}_link_{what}")));
        Slot::from_speed(&file("speed"), file("width").parse().ok()?)
    };
    Adapter {
        name: printable(&path.file_name().unwrap_or_default().to_string_lossy()),
        model: String::new(),
        link: up.filter_map(|port| rate(&text(&port.join("rate")))).max_by_key(|rate| rate.nominal_mbps()),
        slot: slot("device", "current"),
        capable: slot("device", "max"),
        upstream: slot("device/..", "max"),
        max_payload: None,
    }
}

/// A file's trimmed text, or an empty string if it cannot be read.
fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// Parses `100 Gb/sec (4X EDR)`. Old kernels leave SDR unnamed.
fn rate(text: &str) -> Option<Rate> {
    let mut words = text.split_once('(')?.1.trim_end_matches(')').split(' ');
    let width = Width::from_lanes(words.next()?.trim_end_matches('X').parse().ok()?)?;
    Some(Rate { width, speed: words.next().map_or(Some(Speed::Sdr), Speed::from_name)? })
}
