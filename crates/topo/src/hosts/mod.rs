//! The hosts of a fabric: its adapters, grouped and named by their descriptions.
//!
//! Names depend only on descriptions and GUIDs, never on the order of nodes. Each is ASCII, under
//! 64 bytes, and safe as a path component, a host name and a shell word. No two hosts, and no two
//! devices of a host, have names that differ only in letter case.

mod description;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use softib_wire::Guid;

use crate::text::{after, natural_order, quoted};
use crate::{Node, NodeId, Topology};
use description::Description;
pub(crate) use description::is_known_device;

/// A machine and its adapters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// In the natural order of their descriptions' names, and never empty.
    pub devices: Vec<Device>,
}

/// One of a host's adapters, with its device name, such as `mlx5_0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    /// Its other name, if it has two. The `HCA-1` of a description is `mlx5_0` on the host.
    pub alias: Option<String>,
    pub node: NodeId,
}

impl Device {
    pub fn is_named(&self, name: &str) -> bool {
        self.alias.iter().chain([&self.name]).any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// Hosts in natural order (`node2` before `node10`), with those named from a GUID last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    hosts: Vec<Host>,
    /// Positions in `hosts`, by name in lower case.
    index: HashMap<String, usize>,
}

/// The error for a name that no host has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct UnknownHost {
    pub name: String,
    /// A few hosts with similar names, the nearest first.
    pub near: Vec<String>,
    /// The fabric's first few hosts, and how many it has.
    first: Vec<String>,
    count: usize,
}

/// Why devices cannot take the names given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenameError {
    #[error(
        "{} cannot be a device's name: that has up to {} letters, digits, '-', '_' and '.', and starts with a letter",
        quoted(.0),
        description::MAX_NAME
    )]
    Unsafe(String),
    #[error("{host} would have two devices named {name}")]
    Repeated { host: String, name: String },
    #[error("there are {0} device names, and no host has that many devices")]
    TooMany(usize),
}

impl fmt::Display for UnknownHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the fabric has no host named {}", quoted(&self.name))?;
        if !self.near.is_empty() {
            write!(f, " (did you mean {}?)", self.near.join(" or "))?;
        }
        match self.count - self.first.len() {
            _ if self.count == 0 => write!(f, "; it has no hosts at all"),
            0 => write!(f, "; its hosts are {}", self.first.join(", ")),
            more => write!(
                f,
                "; its hosts are {} and {more} more, which `softib hosts` lists",
                self.first.join(", ")
            ),
        }
    }
}

impl Hosts {
    pub fn of(topology: &Topology) -> Hosts {
        let (mut named, mut nameless) = machines(topology);
        let mut hosts = Hosts::default();

        // A name that had to be respelt gives way to a host that really has it.
        named.sort_by_key(|machine| (machine.respelt, machine.guid));
        for machine in named {
            match &machine.name {
                Some(name) if !hosts.has(name) => hosts.push(name.clone(), machine.devices),
                _ => nameless.push(machine),
            }
        }
        hosts.hosts.sort_by(|a, b| natural_order(&a.name, &b.name));
        hosts.index.extend(hosts.hosts.iter().map(|host| host.name.to_ascii_lowercase()).zip(0..));

        nameless.sort_by_key(|machine| machine.guid);
        for machine in nameless {
            let base = format!("host-{:016x}", machine.guid.0);
            let (mut name, mut copy) = (base.clone(), 1);
            while hosts.has(&name) {
                copy += 1;
                name = format!("{base}-{copy}");
            }
            hosts.push(name, machine.devices);
        }
        hosts.hosts.iter_mut().for_each(|host| add_aliases(topology, &mut host.devices));
        hosts
    }

    /// Gives each host's first device the first of these names, and so on.
    pub fn with_device_names(mut self, names: &[String]) -> Result<Hosts, RenameError> {
        if let Some(name) = names.iter().find(|name| !description::is_safe_device(name)) {
            return Err(RenameError::Unsafe(name.clone()));
        }
        if names.len() > self.iter().map(|host| host.devices.len()).max().unwrap_or(0) {
            return Err(RenameError::TooMany(names.len()));
        }
        for Host { name: host, devices } in &mut self.hosts {
            devices
                .iter_mut()
                .zip(names)
                .for_each(|(device, name)| (device.name, device.alias) = (name.clone(), None));
            let uses = |name| devices.iter().filter(|device| device.name.eq_ignore_ascii_case(name)).count();
            if let Some(name) = names.iter().find(|name| uses(name) > 1) {
                return Err(RenameError::Repeated { host: host.clone(), name: name.clone() });
            }
        }
        Ok(self)
    }

    /// Calls devices as their hosts' drivers do, where descriptions only number them.
    pub fn with_driver_names(mut self) -> Hosts {
        for Host { devices, .. } in &mut self.hosts {
            let taken: HashSet<_> = devices.iter().map(|device| device.name.to_ascii_lowercase()).collect();
            for Device { name, alias, .. } in devices {
                alias.iter_mut().filter(|it| !taken.contains(*it)).for_each(|it| std::mem::swap(name, it));
            }
        }
        self
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Host> {
        self.hosts.iter()
    }

    /// By node, whether it is a host's device: not a switch, a router or an aggregation node.
    pub fn mark(topology: &Topology) -> Vec<bool> {
        topology.nodes().map(|(id, _)| is_device(topology, id)).collect()
    }

    pub fn len(&self) -> usize {
        self.hosts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&Host> {
        self.hosts.get(index)
    }

    /// The host of this name, in any letter case, and its position in [`Hosts::iter`].
    pub fn find(&self, name: &str) -> Result<(usize, &Host), UnknownHost> {
        match self.index.get(&name.to_ascii_lowercase()) {
            Some(&index) => Ok((index, &self.hosts[index])),
            None => Err(UnknownHost {
                name: name.to_owned(),
                near: self.near(name),
                first: self.iter().take(3).map(|host| host.name.clone()).collect(),
                count: self.len(),
            }),
        }
    }

    fn near(&self, name: &str) -> Vec<String> {
        const SUGGESTIONS: usize = 3;
        let wanted: String =
            name.chars().take(description::MAX_NAME).collect::<String>().to_ascii_lowercase();
        let distance = |host: &Host| {
            let name = host.name.to_ascii_lowercase();
            let edits = strsim::osa_distance(&name, &wanted);
            let overlaps = wanted.len() >= 3 && (name.contains(&wanted) || wanted.starts_with(&name));
            (overlaps || edits <= wanted.len().div_ceil(3)).then_some(edits)
        };
        let mut near: Vec<_> = self.iter().filter_map(|host| Some((distance(host)?, &host.name))).collect();
        near.sort_by_key(|&(edits, _)| edits);
        let nearest = near.chunk_by(|a, b| a.0 == b.0).next().unwrap_or_default();
        nearest.iter().take(SUGGESTIONS).map(|(_, name)| name.to_string()).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.index.contains_key(&name.to_ascii_lowercase())
    }

    fn push(&mut self, name: String, mut devices: Vec<Device>) {
        devices.sort_by(|a, b| natural_order(&a.name, &b.name));
        self.index.insert(name.to_ascii_lowercase(), self.hosts.len());
        self.hosts.push(Host { name, devices });
    }
}

/// The adapters of one future host, before its name is known to be free.
struct Machine {
    name: Option<String>,
    respelt: bool,
    /// The lowest of the adapters' GUIDs.
    guid: Guid,
    devices: Vec<Device>,
}

/// The machines that descriptions name, and then one machine for each adapter whose description names no host or
/// repeats another's.
fn machines(topology: &Topology) -> (Vec<Machine>, Vec<Machine>) {
    let mut adapters: Vec<_> = topology
        .nodes()
        .filter(|&(id, _)| is_device(topology, id))
        .map(|(id, node)| (node.guid, id, Description::read(&node.description)))
        .collect();
    adapters.sort_by_key(|&(guid, ..)| guid);

    let key = |it: &Description| Some((it.host.as_ref()?.to_lowercase(), it.device.to_ascii_lowercase()));
    let mut uses = HashMap::<_, usize>::new();
    for key in adapters.iter().filter_map(|(.., description)| key(description)) {
        *uses.entry(key).or_default() += 1;
    }

    let (mut named, mut nameless) = (BTreeMap::new(), Vec::new());
    for (guid, node, description) in adapters {
        let device = Device { name: description.device.to_owned(), alias: None, node };
        let Some((host, _)) = key(&description).filter(|key| uses[key] == 1) else {
            nameless.push(Machine { name: None, respelt: false, guid, devices: vec![device] });
            continue;
        };
        let machine = named.entry(host).or_insert_with(|| {
            let name = description.host_name();
            Machine { respelt: name != description.host, name, guid, devices: Vec::new() }
        });
        machine.devices.push(device);
    }
    (named.into_values().collect(), nameless)
}

/// OFED's start-up script describes a host's devices as `HCA-1` onwards, in the shell's order of their names, where
/// `mlx5_10` comes before `mlx5_2`. Each driver numbers its own from 0.
fn add_aliases(topology: &Topology, devices: &mut [Device]) {
    let mut by_driver = BTreeMap::<_, Vec<_>>::new();
    let mut earlier = 0;
    for device in devices {
        let number = after("HCA-", &device.name).filter(|it| !it.starts_with('0'));
        let Some(number) = number.and_then(|it| it.parse::<u8>().ok()) else { continue };
        let own = by_driver.entry(topology.node(device.node).device_prefix()).or_default();
        own.extend(usize::from(number).checked_sub(1 + earlier - own.len()).map(|place| (place, device)));
        earlier += 1;
    }
    for (prefix, own) in by_driver.into_iter().filter_map(|(prefix, own)| Some((prefix?, own))) {
        let last = own.iter().map(|(place, _)| *place).max().unwrap_or(0);
        let mut names = Vec::from_iter((0..=last).map(|index| format!("{prefix}{index}")));
        names.sort();
        own.into_iter().for_each(|(place, device)| device.alias = Some(names[place].clone()));
    }
}

fn is_device(topology: &Topology, id: NodeId) -> bool {
    !topology.is_switch(id) && !topology.is_router(id) && !aggregates(topology.node(id))
}

/// Whether this is a SHARP aggregation node, which lives inside a switch.
fn aggregates(node: &Node) -> bool {
    const AGGREGATION_NODE: (u32, u16) = (0x2c9, 0xcf09);
    (node.vendor_id, node.device_id) == AGGREGATION_NODE
        || node.description.to_ascii_lowercase().contains("aggregation node")
}
