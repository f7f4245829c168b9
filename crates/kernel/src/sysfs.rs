//! The text of a host's sysfs files, as Linux's `ib_core` writes it.

use softib_fabric::{FabricView, NodeFacts, PKEY_TABLE_LEN, PortCounters, PortId, PortStatus};
use softib_topo::Device;
use softib_wire::{Guid, PhysicalState, PortState};

/// A file's path below the host's root, and its contents less the final newline.
pub type SysfsFile = (String, String);

type Counter = fn(&PortCounters) -> u64;

/// The counters that can move. The data counters are in words of four bytes.
pub const COUNTERS: [(&str, Counter); 15] = [
    ("port_xmit_data", |counters| counters.xmit_words),
    ("port_rcv_data", |counters| counters.rcv_words),
    ("port_xmit_packets", |counters| counters.xmit_packets),
    ("port_rcv_packets", |counters| counters.rcv_packets),
    ("unicast_xmit_packets", |counters| {
        counters.xmit_packets.saturating_sub(counters.multicast_xmit_packets)
    }),
    ("unicast_rcv_packets", |counters| counters.rcv_packets.saturating_sub(counters.multicast_rcv_packets)),
    ("multicast_xmit_packets", |counters| counters.multicast_xmit_packets),
    ("multicast_rcv_packets", |counters| counters.multicast_rcv_packets),
    ("port_xmit_constraint_errors", |counters| counters.xmit_constraint_errors),
    ("port_rcv_constraint_errors", |counters| counters.rcv_constraint_errors),
    ("link_downed", |counters| counters.link_downed),
    ("VL15_dropped", |counters| counters.vl15_dropped),
    ("port_xmit_discards", |counters| counters.xmit_discards),
    ("port_rcv_errors", |counters| counters.rcv_errors),
    ("port_rcv_switch_relay_errors", |counters| counters.rcv_switch_relay_errors),
];

/// Counters of things that do not happen on this fabric. Monitoring tools expect the files.
const IDLE_COUNTERS: [&str; 6] = [
    "excessive_buffer_overrun_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_wait",
    "symbol_error",
];

/// libibverbs insists on a character device, so each device file is a link to this one.
pub const STAND_IN_DEVICE: &str = "/dev/null";
const STAND_IN_NUMBERS: &str = "1:3";

/// Every file of a host with these devices.
pub fn files(
    view: &FabricView,
    devices: &[Device],
    counters: impl Fn(PortId) -> PortCounters,
) -> Vec<SysfsFile> {
    let mut files = vec![("sys/class/infiniband_verbs/abi_version".to_owned(), "6".to_owned())];
    let mut add = |folder: &str, entries: Vec<(String, String)>| {
        files.extend(entries.into_iter().map(|(name, text)| (format!("sys/class/{folder}/{name}"), text)));
    };
    for (number, device) in devices.iter().enumerate() {
        let verbs = [("ibdev", &*device.name), ("dev", STAND_IN_NUMBERS), ("abi_version", "2")];
        add(
            &format!("infiniband_verbs/uverbs{number}"),
            verbs.map(|(name, text)| (name.into(), text.into())).into(),
        );
        let node = view.node(device.node);
        add(&format!("infiniband/{}", device.name), node_files(&node));
        for id in (1..=node.port_count).filter_map(|number| view.port_id(device.node, number)) {
            let port = view.port(id);
            let mut entries = port_files(&port);
            let pkey = |index| view.pkey(id, index).unwrap_or_default();
            entries
                .extend((0..PKEY_TABLE_LEN).map(|index| (format!("pkeys/{index}"), pkey(index).to_string())));
            let counters = counters(id);
            let values = COUNTERS
                .iter()
                .map(|(name, read)| (*name, read(&counters)))
                .chain(IDLE_COUNTERS.map(|name| (name, 0)));
            entries.extend(values.map(|(name, value)| (format!("counters/{name}"), value.to_string())));
            add(&format!("infiniband/{}/ports/{}", device.name, port.number), entries);
        }
    }
    add("infiniband_mad", vec![("abi_version".to_owned(), "5".to_owned())]);
    for (number, (device, id)) in ports(view, devices).enumerate() {
        let entries = [
            ("ibdev", device.name.clone()),
            ("port", view.port(id).number.to_string()),
            ("dev", STAND_IN_NUMBERS.to_owned()),
        ];
        for kind in ["umad", "issm"] {
            add(
                &format!("infiniband_mad/{kind}{number}"),
                entries.clone().map(|(name, text)| (name.to_owned(), text)).into(),
            );
        }
    }
    files
}

/// A host's ports, in the order in which its umad and issm devices are numbered.
pub fn ports<'a>(view: &'a FabricView, devices: &'a [Device]) -> impl Iterator<Item = (&'a Device, PortId)> {
    devices.iter().flat_map(move |device| {
        (1..=u8::MAX).map_while(move |number| Some((device, view.port_id(device.node, number)?)))
    })
}

/// The paths, below the host's root, of the links to [`STAND_IN_DEVICE`].
pub fn device_files(view: &FabricView, devices: &[Device]) -> impl Iterator<Item = String> + use<> {
    let ports = ports(view, devices).count();
    let kinds = [("uverbs", devices.len()), ("umad", ports), ("issm", ports)];
    kinds
        .into_iter()
        .flat_map(|(kind, count)| (0..count).map(move |number| format!("dev/infiniband/{kind}{number}")))
}

/// The vendor and part that an adapter reports. Programs refuse 0, which is all that some files give.
pub fn model(node: &NodeFacts) -> (u32, u16) {
    const CONNECTX_5: (u32, u16) = (0x2c9, 4119);
    if node.vendor_id == 0 { CONNECTX_5 } else { (node.vendor_id, node.device_id) }
}

/// softib's own version stands for the firmware's.
pub fn firmware_version() -> [u16; 3] {
    [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")]
        .map(|part| part.parse().unwrap_or(0))
}

fn node_files(node: &NodeFacts) -> Vec<SysfsFile> {
    let [major, minor, patch] = firmware_version();
    let entries = [
        ("node_type", "1: CA".to_owned()),
        ("node_guid", groups(node.guid)),
        ("sys_image_guid", groups(node.system_guid)),
        ("node_desc", node.description.clone()),
        ("fw_ver", format!("{major}.{minor}.{patch}")),
        ("hw_rev", "0".to_owned()),
        ("hca_type", format!("MT{}", model(node).1)),
        ("board_id", "SOFTIB".to_owned()),
        // This binds the device to the stock rxe provider, whatever its name.
        ("device/modalias", "rdma_device:Nrxe".to_owned()),
    ];
    entries.map(|(name, text)| (name.to_owned(), text)).into()
}

fn port_files(port: &PortStatus) -> Vec<SysfsFile> {
    let state = match port.state {
        PortState::Down => "DOWN",
        PortState::Init => "INIT",
        PortState::Armed => "ARMED",
        PortState::Active => "ACTIVE",
    };
    let physical = match port.physical {
        PhysicalState::Polling => "Polling",
        PhysicalState::Disabled => "Disabled",
        PhysicalState::LinkUp => "LinkUp",
    };
    let gbps = f64::from(port.rate.nominal_mbps()) / 1000.0;
    let entries = [
        ("state", format!("{}: {state}", port.state as u8)),
        ("phys_state", format!("{}: {physical}", port.physical as u8)),
        ("lid", format!("{:#x}", port.lid.0)),
        ("lid_mask_count", port.lmc.to_string()),
        ("sm_lid", format!("{:#x}", port.sm_lid.0)),
        ("sm_sl", port.sm_sl.to_string()),
        ("cap_mask", format!("{:#010x}", port.capability_mask)),
        ("rate", format!("{gbps} Gb/sec ({}X {})", port.rate.width.lanes(), port.rate.speed.name())),
        ("link_layer", "InfiniBand".to_owned()),
        ("gids/0", format!("{}:{}", groups(Guid(port.gid_prefix)), groups(port.guid))),
    ];
    entries.map(|(name, text)| (name.to_owned(), text)).into()
}

fn groups(Guid(value): Guid) -> String {
    [48, 32, 16, 0].map(|shift| format!("{:04x}", (value >> shift) as u16)).join(":")
}
