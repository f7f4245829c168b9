//! The files in `/sys`, `/proc` and `/etc` that give a host's name and interfaces.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;

use softib_fabric::FabricView;
use softib_hostnet::{Link, Plan, address_text, taps};
use softib_topo::Device;

use crate::{Entry, SysfsFile, Tree, interface_folders};

const STATISTICS: [&str; 10] = [
    "rx_bytes",
    "rx_packets",
    "rx_errors",
    "rx_dropped",
    "tx_bytes",
    "tx_packets",
    "tx_errors",
    "tx_dropped",
    "multicast",
    "collisions",
];

/// The files of the `host`th host. Its boot id is derived from `boot`, which differs for each start of a fabric.
pub fn of(
    plan: &Plan,
    host: usize,
    view: &FabricView,
    devices: &[Device],
    boot: &RandomState,
) -> Vec<SysfsFile> {
    let mut tree = Tree::default();
    tree.texts("etc", [("hostname", plan.host_name(host))]);
    tree.texts("proc/sys/kernel", [("hostname", plan.host_name(host))]);
    tree.texts("proc/sys/kernel/random", [("boot_id", uuid([0, 1].map(|half| boot.hash_one((host, half)))))]);

    tree.0.push(("sys/class/net/lo".to_owned(), Entry::Link("/sys/devices/virtual/net/lo".to_owned())));
    let mut links = vec![Link::loopback()];
    let folders = interface_folders(view, devices);
    for interface in plan.interfaces(host) {
        let folder = &folders[interface.number];
        let port = view.presented(interface.port);
        let link = Link::on_port(interface, &port);
        tree.link(&format!("sys/class/net/{}", link.name), folder);
        tree.link(&format!("{folder}/subsystem"), "sys/class/net");
        tree.texts(folder, [("speed", port.rate.nominal_mbps())]);
        // The host's driver writes the rest.
        if plan.has_namespaces() {
            tree.folder(taps::MODES);
            continue;
        }
        tree.texts(folder, attributes(&link));
        if link.is_ipoib() {
            tree.texts(folder, [("mode", "datagram"), ("pkey", "0xffff")]);
        }
        tree.texts(&format!("{folder}/statistics"), STATISTICS.map(|name| (name, 0)));
        links.push(link);
    }
    tree.texts(
        "proc/net",
        [("dev", devices_table(&links)), ("route", routes(&links)), ("if_inet6", ipv6(&links))],
    );
    tree.0
}

/// A UUID of the random kind, as RFC 9562 lays it out.
fn uuid([high, low]: [u64; 2]) -> String {
    let text = format!("{:016x}{:016x}", high & !0xf000 | 0x4000, low >> 2 | 1 << 63);
    [&text[..8], &text[8..12], &text[12..16], &text[16..20], &text[20..]].join("-")
}

fn attributes(link: &Link) -> [(&'static str, String); 14] {
    [
        ("address", address_text(&link.hardware_address)),
        ("broadcast", address_text(&link.hardware_broadcast)),
        ("addr_len", link.hardware_address.len().to_string()),
        ("type", link.hardware_type.to_string()),
        ("ifindex", link.index.to_string()),
        ("iflink", link.index.to_string()),
        ("flags", format!("{:#x}", link.settings())),
        ("carrier", u8::from(link.has_carrier).to_string()),
        ("operstate", if link.has_carrier { "up" } else { "down" }.to_owned()),
        ("dormant", "0".to_owned()),
        ("duplex", "full".to_owned()),
        ("mtu", link.mtu.to_string()),
        ("tx_queue_len", link.queue_length.to_string()),
        ("uevent", format!("INTERFACE={}\nIFINDEX={}", link.name, link.index)),
    ]
}

fn devices_table(links: &[Link]) -> String {
    let mut text = format!(
        "Inter-|   {:55}|  Transmit\n face |bytes    packets errs drop fifo frame compressed multicast\
         |bytes    packets errs drop fifo colls carrier compressed",
        "Receive"
    );
    for link in links {
        let _ = write!(text, "\n{:>6}:", link.name);
        text.extend([8, 8, 5, 5, 5, 6, 11, 10, 9, 8, 5, 5, 5, 6, 8, 11].map(|width| format!("{:width$}", 0)));
    }
    text
}

fn routes(links: &[Link]) -> String {
    let hex = |address: Ipv4Addr| format!("{:08X}", u32::from_ne_bytes(address.octets()));
    let mut text =
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT".to_owned();
    for link in links.iter().filter(|link| !link.is_loopback()) {
        let (subnet, mask) = (hex(link.ipv4.0 & link.netmask()), hex(link.netmask()));
        let _ = write!(text, "\n{}\t{subnet}\t00000000\t0001\t0\t0\t0\t{mask}\t0\t0\t0", link.name);
    }
    text
}

fn ipv6(links: &[Link]) -> String {
    let lines = links.iter().filter_map(|link| {
        let (address, prefix) = link.ipv6?;
        let scope = if link.is_loopback() { 0x10 } else { 0x20 };
        Some(format!(
            "{:032x} {:02x} {prefix:02x} {scope:02x} 80 {:>8}",
            address.to_bits(),
            link.index,
            link.name
        ))
    });
    lines.collect::<Vec<_>>().join("\n")
}
