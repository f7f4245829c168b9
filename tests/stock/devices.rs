//! How `ibv_devices`, `ibv_devinfo` and `ibstat` see a host's adapters.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::{fs, iter};

use tempfile::NamedTempFile;

use crate::support::Fabric;
use crate::support::pair::Server;
use crate::support::report::values;
use crate::support::traffic::{Counters, Expected};

/// A speed's name, a lane's Gb/s as Linux quotes it, and `active_speed` in `ibv_devinfo`.
const SPEEDS: [(&str, f64, &str); 9] = [
    ("SDR", 2.5, "2.5 Gbps (1)"),
    ("DDR", 5.0, "5.0 Gbps (2)"),
    ("QDR", 10.0, "10.0 Gbps (4)"),
    ("FDR10", 10.0, "10.0 Gbps (8)"),
    ("FDR", 14.0, "14.0 Gbps (16)"),
    ("EDR", 25.0, "25.0 Gbps (32)"),
    ("HDR", 50.0, "50.0 Gbps (64)"),
    ("NDR", 100.0, "100.0 Gbps (128)"),
    // XDR's code does not fit in the byte that the port query has for it, so it reads as NDR there.
    ("XDR", 200.0, "100.0 Gbps (128)"),
];

/// A number of lanes, and its code in `active_width`.
const WIDTHS: [(u8, u8); 5] = [(1, 1), (2, 16), (4, 2), (8, 4), (12, 8)];

/// A host with two adapters, one of them with both ports cabled; and one with a port left empty.
const SEVERAL_ADAPTERS: &[Adapter] = &[
    Adapter { description: "big mlx5_0", ports: &[Some("4xHDR"), Some("2xHDR")] },
    Adapter { description: "big mlx5_1", ports: &[Some("4xNDR")] },
    Adapter { description: "small mlx4_0", ports: &[None, Some("4xFDR")] },
];

#[test]
fn the_default_adapter_has_one_active_infiniband_port() {
    let fabric = Fabric::up(&[]);
    let info = stdout(&fabric, "node1", &["ibv_devinfo", "-v"]);
    for (key, value) in [
        ("hca_id", "hca0"),
        ("transport", "InfiniBand (0)"),
        ("state", "PORT_ACTIVE (4)"),
        ("phys_state", "LINK_UP (5)"),
        ("link_layer", "InfiniBand"),
        ("active_mtu", "4096 (5)"),
        ("active_width", "4X (2)"),
        ("active_speed", "25.0 Gbps (32)"),
    ] {
        assert_eq!(values(&info, key), [value], "{info}");
    }

    // One asks through verbs and the other reads sysfs.
    let stat = stdout(&fabric, "node1", &["ibstat"]);
    assert_eq!(values(&stat, "State"), ["Active"]);
    assert_eq!(values(&stat, "Base lid"), values(&info, "port_lid"));
    assert_eq!(values(&stat, "SM lid"), values(&info, "sm_lid"));
    assert_ne!(values(&stat, "SM lid"), ["0"]);
    let guid = values(&info, "node_guid")[0].replace(':', "");
    assert_eq!(values(&stat, "Node GUID"), [format!("0x{guid}")]);
    assert_eq!(listed_devices(&fabric, "node1"), [format!("hca0 {guid}")]);
}

#[test]
fn every_host_has_its_own_lid_and_guid() {
    let fabric = Fabric::up(&[]);
    let reports: Vec<_> = (1..=16).map(|n| stdout(&fabric, &format!("node{n}"), &["ibv_devinfo"])).collect();
    for key in ["port_lid", "node_guid"] {
        let distinct: BTreeSet<_> = reports.iter().map(|info| values(info, key)[0]).collect();
        assert_eq!(distinct.len(), 16, "{distinct:?}");
        assert!(!distinct.contains("0"));
    }
}

#[test]
fn every_rate_and_width_is_reported() {
    let kinds: Vec<_> = SPEEDS.iter().flat_map(|speed| iter::repeat(speed).zip(WIDTHS)).collect();
    let rates: Vec<_> = kinds.iter().map(|((name, ..), (lanes, _))| format!("{lanes}x{name}")).collect();
    let descriptions: Vec<_> = (0..rates.len()).map(|n| format!("host{n} hca0")).collect();
    let ports: Vec<_> = rates.iter().map(|rate| [Some(rate.as_str())]).collect();
    let adapters =
        iter::zip(&descriptions, &ports).map(|(description, ports)| Adapter { description, ports });
    let fabric = around_one_switch(&adapters.collect::<Vec<_>>());

    for (n, &(&(name, lane_gbps, active_speed), (lanes, width_code))) in kinds.iter().enumerate() {
        let host = &format!("host{n}");
        let info = stdout(&fabric, host, &["ibv_devinfo", "-v"]);
        assert_eq!(values(&info, "state"), ["PORT_ACTIVE (4)"], "{lanes}x{name}");
        assert_eq!(values(&info, "active_width"), [format!("{lanes}X ({width_code})")], "{lanes}x{name}");
        assert_eq!(values(&info, "active_speed"), [active_speed], "{lanes}x{name}");

        let gbps = lane_gbps * f64::from(lanes);
        let sysfs = stdout(&fabric, host, &["cat", "/sys/class/infiniband/hca0/ports/1/rate"]);
        assert_eq!(sysfs, format!("{gbps} Gb/sec ({lanes}X {name})\n"));
        let rate = if name == "FDR10" { format!("{gbps} (FDR10)") } else { gbps.to_string() };
        assert_eq!(values(&stdout(&fabric, host, &["ibstat"]), "Rate"), [rate], "{lanes}x{name}");
    }
}

#[test]
fn a_recipe_sets_the_rate() {
    for (name, lane_gbps, _) in SPEEDS {
        let fabric = Fabric::up(&[&format!("fat-tree:hosts=8,radix=4,rate={}", name.to_lowercase())]);
        let sysfs = stdout(&fabric, "node8", &["cat", "/sys/class/infiniband/hca0/ports/1/rate"]);
        assert_eq!(sysfs, format!("{} Gb/sec (4X {name})\n", lane_gbps * 4.0));
    }
}

#[test]
fn a_host_sees_all_of_its_adapters_and_no_others() {
    let fabric = around_one_switch(SEVERAL_ADAPTERS);
    assert_eq!(listed_devices(&fabric, "big"), ["mlx5_0 0002c90300000100", "mlx5_1 0002c90300000200"]);
    assert_eq!(listed_devices(&fabric, "small"), ["mlx4_0 0002c90300000300"]);
    assert_eq!(stdout(&fabric, "big", &["ibstat", "-l"]), "mlx5_0\nmlx5_1\n");
    assert_eq!(stdout(&fabric, "big", &["ls", "/sys/class/infiniband"]), "mlx5_0\nmlx5_1\n");
}

#[test]
fn each_adapter_is_a_pcie_card_that_can_feed_its_ports() {
    let fabric = around_one_switch(SEVERAL_ADAPTERS);
    let shell = |script: &str| stdout(&fabric, "big", &["sh", "-ec", script]);
    for (number, (speed, interfaces)) in [("16.0", "ib0\nib1\n"), ("32.0", "ib2\n")].into_iter().enumerate() {
        let card = shell(&format!("realpath /sys/class/infiniband/mlx5_{number}/device"));
        let card = card.trim();
        let address = card.rsplit('/').next().unwrap();
        assert!(card.starts_with("/sys/devices/pci"), "{card}");
        for other_way in
            [format!("class/infiniband_verbs/uverbs{number}/device"), format!("bus/pci/devices/{address}")]
        {
            assert_eq!(shell(&format!("realpath /sys/{other_way}")).trim(), card);
        }
        assert_eq!(
            shell(&format!("cd {card}; cat vendor device class current_link_speed current_link_width")),
            format!("0x15b3\n0x1017\n0x020700\n{speed} GT/s PCIe\n16\n")
        );
        assert_eq!(shell(&format!("ls {card}/net")), interfaces);
        assert_eq!(shell(&format!("realpath -e {card}/driver")), "/sys/bus/pci/drivers/mlx5_core\n");
    }
}

#[test]
fn a_slow_cable_leaves_the_cards_pcie_link_as_it_is() {
    let fabric = Fabric::up(&[]);
    let link = |host| fabric.says(host, "cd /sys/class/infiniband/hca0/device; cat *_link_* ../*_link_*");
    let healthy = link("node1");
    // One host's files exist by now, and the other's do not.
    for host in ["node1", "node2"] {
        fabric.ask(&format!("link degrade {host} 1xSDR"));
        assert_eq!(link(host), healthy);
    }
}

#[test]
fn each_port_of_an_adapter_has_its_own_state() {
    let fabric = around_one_switch(SEVERAL_ADAPTERS);
    let both = stdout(&fabric, "big", &["ibstat", "mlx5_0"]);
    assert_eq!(values(&both, "State"), ["Active", "Active"]);
    assert_eq!(values(&both, "Rate"), ["200", "100"]);
    assert_eq!(values(&both, "Port GUID"), ["0x0002c90300000101", "0x0002c90300000102"]);
    let lids = values(&both, "Base lid");
    assert_ne!(lids[0], lids[1]);
    assert_eq!(values(&stdout(&fabric, "big", &["ibv_devinfo", "-d", "mlx5_0"]), "port_lid"), lids);

    let one = stdout(&fabric, "small", &["ibstat"]);
    assert_eq!(values(&one, "State"), ["Down", "Active"]);
    assert_eq!(values(&one, "Physical state"), ["Polling", "LinkUp"]);
    let info = stdout(&fabric, "small", &["ibv_devinfo"]);
    assert_eq!(values(&info, "state"), ["PORT_DOWN (1)", "PORT_ACTIVE (4)"]);
}

#[test]
fn traffic_uses_the_adapter_and_port_that_the_program_chose() {
    let fabric = around_one_switch(SEVERAL_ADAPTERS);
    let pingpong = |(description, port): (&str, u64)| {
        let (host, device) = description.split_once(' ').unwrap();
        fabric.on(host, &["ibv_rc_pingpong", "-c", "-n", "10", "-d", device, "-i", &port.to_string()])
    };
    for (client, server) in [
        (("big mlx5_0", 1), ("small mlx4_0", 2)),
        (("big mlx5_0", 2), ("small mlx4_0", 2)),
        (("big mlx5_1", 1), ("big mlx5_0", 1)),
        (("big mlx5_0", 1), ("big mlx5_0", 2)),
    ] {
        let before = Counters::read(&mut fabric.softib(&[]));
        Server::start(&mut pingpong(server)).serve(&mut pingpong(client));
        let expected = Expected { client, server, switches_between: 1, to_server: 40_960, to_client: 40_960 };
        Counters::read(&mut fabric.softib(&[])).since(&before).assert_carried(&expected, "a pingpong");
    }
}

struct Adapter<'a> {
    description: &'a str,
    /// The rate of each port's cable, if it has one.
    ports: &'a [Option<&'a str>],
}

/// Starts a fabric from an ibnetdiscover file in which the adapters share one switch.
fn around_one_switch(adapters: &[Adapter]) -> Fabric {
    const SWITCH: &str = "\"S-0002c90300ff0000\"";
    let mut switch = format!("Switch 64 {SWITCH} # \"edge\" base port 0 lid 0 lmc 0\n");
    let mut rest = String::new();
    let mut switch_port = 0;
    for (adapter, guid) in adapters.iter().zip((0x0002_c903_0000_0100_u64..).step_by(0x100)) {
        let (name, description) = (format!("\"H-{guid:016x}\""), adapter.description);
        writeln!(rest, "\ncaguid={guid:#x}\nCa {} {name} # \"{description}\"", adapter.ports.len()).unwrap();
        for (port, rate) in (1..).zip(adapter.ports) {
            let Some(rate) = rate else { continue };
            switch_port += 1;
            let end = format!("[{port}]({:x})", guid + port);
            writeln!(switch, "[{switch_port}] {name}{end} # \"{description}\" lid 0 {rate}").unwrap();
            writeln!(rest, "{end} {SWITCH}[{switch_port}] # lid 0 lmc 0 \"edge\" lid 0 {rate}").unwrap();
        }
    }
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, switch + &rest).unwrap();
    Fabric::up(&[file.path().to_str().unwrap()])
}

/// The name and GUID of each device that `ibv_devices` lists.
fn listed_devices(fabric: &Fabric, host: &str) -> Vec<String> {
    let table = stdout(fabric, host, &["ibv_devices"]);
    let rows = table.lines().skip(2).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut devices: Vec<_> = rows.collect();
    devices.sort();
    devices
}

#[track_caller]
fn stdout(fabric: &Fabric, host: &str, words: &[&str]) -> String {
    let output = fabric.run(host, words).success();
    assert!(output.stderr.is_empty(), "{output}");
    output.stdout
}
