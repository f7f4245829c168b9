//! A host's identity: its names, interfaces and addresses, as its programs see them.
//!
//! Unless they have [`namespaces`], all hosts share the machine's network. The daemon then claims a block of 127/8,
//! gives each port an address in it, and writes the names and addresses to a file, the [`Plan`]. A process reads that
//! when it first needs it, and the preload library steers its socket calls to and from its own host's addresses.
//!
//! A process remembers nothing about a socket, so sockets keep working after `fork` and `exec`, or when passed on.
//! Whatever must be known of one is found out again each time:
//!
//! | Question | Answered by | Module |
//! |---|---|---|
//! | Did its program bind it to the wildcard address? | A note in the fabric's folder | `registry` |
//! | Who listens on this port? | The kernel's socket table, asked only for a port that has such a note | `table` |
//! | Was this connection made by IPv6, to `localhost`, or to `ib1`? | Its source address | `planes` |
//! | Is this port of `127.0.0.1` another fabric's? | An abstract Unix socket that that fabric's daemon holds | `sockets` |
//! | Which netlink reply is ours to replace? | The reply itself, which quotes our request | `rtnetlink` |

mod host;
pub mod ioctl;
mod links;
mod names;
pub mod namespaces;
mod netlink;
mod path;
mod plan;
mod planes;
mod range;
mod rebind;
mod registry;
mod route;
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
pub use range::AddressRange;
pub use route::add_route;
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
