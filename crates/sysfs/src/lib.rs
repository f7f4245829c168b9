//! The text of a host's sysfs files, as Linux's `ib_core` writes it. The daemon makes real files of it.
//!
//! The preload library sends paths under `/sys/class/infiniband*` and `/dev/infiniband` there, and answers RDMA netlink
//! from the same files, so a program never sees the machine's own adapters. Opening a counter's file has the daemon
//! write it afresh.

mod counters;
pub mod net;
mod pci;
mod tree;

use std::slice;

use softib_fabric::{Fabric, FabricView, GidType, NodeFacts, PortId, PortStatus};
use softib_hostnet::{host_ports, interface_name};
use softib_kernel::attributes::{firmware_version, model};
use softib_kernel::device_numbers::{DeviceNumber, STAND_IN};
use softib_kernel::paths::device_named;
use softib_topo::Device;
use softib_wire::roce::LinkLayer;
use softib_wire::{Guid, PhysicalState, PortState};

pub use self::counters::port_counters;
use self::pci::Slot;
pub use self::tree::{Entry, SysfsFile, Tree};

/// Every file of a host with these devices.
pub fn files(fabric: &Fabric, devices: &[Device]) -> Vec<SysfsFile> {
    let (view, mut tree) = (fabric.view(), Tree::default());
    tree.texts("sys/class", [("infiniband_verbs/abi_version", 6), ("infiniband_mad/abi_version", 5)]);
    tree.texts("sys/class/misc/rdma_cm", [("abi_version", 4)]);
    add_device_node(&mut tree, "sys/class/misc/rdma_cm", "rdma_cm");
    let mut interfaces = (0..).map(|number| interface_name(view.link_layer(), number));
    for (number, device) in devices.iter().enumerate() {
        let (node, slot) = (view.node(device.node), Slot::new(number));
        let card = slot.folder();
        let ports: Vec<_> =
            host_ports(view, slice::from_ref(device)).map(|(_, id)| (id, view.presented(id))).collect();
        let fastest = ports.iter().map(|(id, _)| fabric.best_rate(*id).nominal_mbps()).max();
        slot.describe(&mut tree, &node, fastest.unwrap_or(0), view.link_layer());

        let folder = add_to_class(&mut tree, &card, "infiniband", &device.name);
        tree.texts(&folder, node_files(&node));
        tree.texts(&folder, [("uevent", format!("NAME={}", device.name))]);
        for ((id, port), interface) in ports.into_iter().zip(&mut interfaces) {
            // Soft-RoCE's own file, in which its users' scripts look for the interface.
            let has_parent = port.number == 1 && view.gid_table(id)[0].has_interface();
            tree.texts(&folder, has_parent.then_some(("parent", &interface)));
            let folder = format!("{folder}/ports/{}", port.number);
            tree.texts(&folder, port_files(&port, view.link_layer()));
            add_tables(&mut tree, &folder, view, id, &interface);
            let counters = port_counters(fabric, id);
            tree.texts(&folder, counters.map(|(folder, name, count)| (format!("{folder}/{name}"), count)));
        }
        let verbs = add_device_file(&mut tree, &card, "infiniband_verbs", &format!("uverbs{number}"));
        tree.texts(&verbs, [("ibdev", &*device.name), ("abi_version", "2")]);
    }
    for (number, (card, device, id)) in ports_on_cards(view, devices).enumerate() {
        let port = view.port(id).number;
        for kind in ["umad"].into_iter().chain(view.has_smi(id).then_some("issm")) {
            let folder = add_device_file(&mut tree, &card, "infiniband_mad", &format!("{kind}{number}"));
            tree.texts(&folder, [("ibdev", device.name.clone()), ("port", port.to_string())]);
        }
        let interface = interface_folder(view, &card, number);
        tree.link(&format!("{interface}/device"), &card);
        tree.texts(
            &interface,
            [("dev_port", (port - 1).to_string()), ("dev_id", format!("{:#x}", port - 1))],
        );
    }
    tree.0
}

/// Gives a card a member of a class, linked both ways, and returns its folder.
fn add_to_class(tree: &mut Tree, card: &str, class: &str, name: &str) -> String {
    let (folder, class) = (format!("{card}/{class}/{name}"), format!("sys/class/{class}"));
    tree.link(&format!("{class}/{name}"), &folder);
    tree.link(&format!("{folder}/device"), card);
    tree.link(&format!("{folder}/subsystem"), &class);
    folder
}

/// As [`add_to_class`], for a member that has a file in `/dev`.
fn add_device_file(tree: &mut Tree, card: &str, class: &str, name: &str) -> String {
    let folder = add_to_class(tree, card, class, name);
    add_device_node(tree, &folder, name);
    folder
}

/// Adds a file to `/dev/infiniband`, and its number to its `folder` in sysfs.
fn add_device_node(tree: &mut Tree, folder: &str, name: &str) {
    let number = DeviceNumber::of(device_named(name.as_bytes()).expect("the name is a device's"));
    let uevent = format!("MAJOR={}\nMINOR={}\nDEVNAME=infiniband/{name}", number.major, number.minor);
    tree.texts(folder, [("dev", number.to_string()), ("uevent", uevent)]);
    tree.link(&format!("sys/dev/char/{number}"), folder);
    tree.0.push((format!("dev/infiniband/{name}"), Entry::Link(STAND_IN.to_owned())));
}

fn add_tables(tree: &mut Tree, folder: &str, view: &FabricView, id: PortId, interface: &str) {
    let pkey = |index| (index, view.pkey(id, index).unwrap_or_default());
    tree.texts(&format!("{folder}/pkeys"), (0..view.pkey_table_len()).map(pkey));
    let interfaces = format!("{folder}/gid_attrs/ndevs");
    tree.folder(&interfaces);
    for (index, entry) in view.gid_table(id).into_iter().enumerate() {
        let gid = [Guid(entry.gid.prefix), entry.gid.guid].map(groups).join(":");
        tree.texts(&format!("{folder}/gids"), [(index, gid)]);
        // Linux fails a read of an empty entry's type, and libibverbs takes that failure to mean `IB/RoCE v1`.
        let kind = match entry.kind {
            GidType::InfiniBand | GidType::RoceV1 => "IB/RoCE v1",
            GidType::RoceV2 => "RoCE v2",
        };
        tree.texts(&format!("{folder}/gid_attrs/types"), [(index, kind)]);
        tree.texts(&interfaces, entry.has_interface().then_some((index, interface)));
    }
}

fn ports_on_cards<'a>(
    view: &'a FabricView,
    devices: &'a [Device],
) -> impl Iterator<Item = (String, &'a Device, PortId)> {
    devices.iter().enumerate().flat_map(move |(number, device)| {
        host_ports(view, slice::from_ref(device))
            .map(move |(device, id)| (Slot::new(number).folder(), device, id))
    })
}

fn interface_folder(view: &FabricView, card: &str, number: usize) -> String {
    format!("{card}/net/{}", interface_name(view.link_layer(), number))
}

/// The folder, below the host's root, of each port's network interface, in the order of [`host_ports`].
fn interface_folders(view: &FabricView, devices: &[Device]) -> Vec<String> {
    ports_on_cards(view, devices)
        .enumerate()
        .map(|(number, (card, ..))| interface_folder(view, &card, number))
        .collect()
}

fn node_files(node: &NodeFacts) -> [(&'static str, String); 8] {
    [
        ("node_type", "1: CA".to_owned()),
        ("node_guid", groups(node.guid)),
        ("sys_image_guid", groups(node.system_guid)),
        ("node_desc", node.description.clone()),
        ("fw_ver", firmware_version(node).to_string()),
        ("hw_rev", "0".to_owned()),
        ("hca_type", format!("MT{}", model(node).1)),
        ("board_id", node.board.as_deref().unwrap_or("SOFTIB").to_owned()),
    ]
}

fn port_files(port: &PortStatus, link_layer: LinkLayer) -> [(&'static str, String); 9] {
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
    [
        ("state", format!("{}: {state}", port.state as u8)),
        ("phys_state", format!("{}: {physical}", port.physical as u8)),
        ("lid", format!("{:#x}", port.lid.0)),
        ("lid_mask_count", port.lmc.to_string()),
        ("sm_lid", format!("{:#x}", port.sm_lid.0)),
        ("sm_sl", port.sm_sl.to_string()),
        ("cap_mask", format!("{:#010x}", port.capability_mask)),
        ("rate", format!("{gbps} Gb/sec ({}X {})", port.rate.width.lanes(), port.rate.speed.name())),
        ("link_layer", link_layer.name().to_owned()),
    ]
}

fn groups(Guid(value): Guid) -> String {
    [48, 32, 16, 0].map(|shift| format!("{:04x}", (value >> shift) as u16)).join(":")
}
