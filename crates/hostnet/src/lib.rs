//! A host's place on the network: its names, interfaces and addresses.
//!
//! Unless they have [`namespaces`], all hosts share the machine's network. Each then has addresses of its own in
//! 127/8, and its programs' socket calls are steered to and from those.

mod host;
pub mod ioctl;
mod links;
mod names;
pub mod namespaces;
mod netlink;
mod path;
mod plan;
mod planes;
mod rebind;
mod registry;
pub mod rtnetlink;
pub mod sockets;
mod subnets;
mod table;
pub mod taps;

use std::path::PathBuf;

pub use host::{FABRIC_VARIABLE, HOST_VARIABLE, Host, RUNTIME_VARIABLE, hop_variables, program_name};
pub use links::{ARPHRD_INFINIBAND, Link, address_text, is_infiniband_name};
pub use names::Lookup;
pub use path::joined;
pub use plan::{FIRST_ADDRESS, FIRST_IFINDEX, Interface, Plan, host_ports, interface_name, may_be_a_hosts};
pub use subnets::Subnet;
pub use table::addresses_in_use;

/// The network as one host sees it.
#[derive(Debug)]
pub struct Network {
    pub plan: Plan,
    /// The host's position in the plan.
    host: usize,
    /// The top of the host's tree.
    root: PathBuf,
}

impl Network {
    pub(crate) fn read(host: &Host) -> Option<Self> {
        let plan = Plan::read(&host.directory)?;
        Some(Self { host: plan.host_named(&host.name)?, plan, root: host.root.clone() })
    }

    /// This host's interfaces, by rank.
    pub fn interfaces(&self) -> impl Iterator<Item = Interface> + '_ {
        self.plan.interfaces(self.host)
    }

    pub fn first_interface(&self) -> Interface {
        self.interfaces().next().expect("every host has a port")
    }

    pub fn interface_with_index(&self, ifindex: u32) -> Option<Interface> {
        self.interfaces().find(|interface| interface.ifindex == ifindex)
    }

    pub fn interface_named(&self, name: &[u8]) -> Option<Interface> {
        self.interfaces().find(|interface| interface.name().as_bytes() == name)
    }

    /// The interface by which this host reaches another's IPv4 address. All are on one subnet, so
    /// Linux takes the first.
    pub fn interface_towards(&self, target: Interface) -> Interface {
        if target.host == self.host { target } else { self.first_interface() }
    }
}

#[cfg(test)]
impl Network {
    /// The second of three hosts, which has two ports.
    fn sample() -> Self {
        Self { plan: plan::tests::plan(&[1, 2, 2]), host: 1, root: PathBuf::new() }
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 128, rng_seed, ..Default::default() }
}
