//! Hosts' names. `node1` names a host's first interface, and `node1-ib1` the one called `ib1`.

use std::net::{IpAddr, Ipv6Addr};

use super::plan::interface_stem;
use super::{Interface, Network, Plan, is_infiniband_name};

/// The result of looking up a name or an address among the fabric's.
#[derive(Debug, PartialEq, Eq)]
pub enum Lookup<T> {
    Found(T),
    /// The name could only be the fabric's, so no name server may be asked.
    Missing,
    Foreign,
}

impl<T> Lookup<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Lookup<U> {
        match self {
            Self::Found(found) => Lookup::Found(change(found)),
            Self::Missing => Lookup::Missing,
            Self::Foreign => Lookup::Foreign,
        }
    }
}

impl<T> From<Option<T>> for Lookup<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::Missing, Self::Found)
    }
}

impl Plan {
    /// An interface's canonical name, and its alias if it has one.
    pub fn names_of(&self, interface: Interface) -> (String, Option<String>) {
        let host = self.host_name(interface.host);
        let long = format!("{host}-{}", interface.name());
        if interface.rank == 0 { (host.to_owned(), Some(long)) } else { (long, None) }
    }
}

impl Network {
    pub fn resolve(&self, name: &str) -> Lookup<Interface> {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let with_interface = || {
            let (host, interface) = name.rsplit_once('-')?;
            let number = interface.strip_prefix(interface_stem(self.plan.link_layer()))?;
            Some((self.plan.host_named(host)?, Some(number.parse().ok()?)))
        };
        match self.plan.host_named(&name).map(|host| (host, None)).or_else(with_interface) {
            Some((host, number)) => {
                self.plan.interfaces(host).find(|own| number.is_none_or(|number| own.number == number)).into()
            }
            None => Lookup::Foreign,
        }
    }

    pub fn owner_of(&self, address: IpAddr) -> Lookup<Interface> {
        match (self.plan.interface_at(address), address.to_canonical()) {
            (Some(interface), _) => Lookup::Found(interface),
            (None, IpAddr::V4(address)) if self.plan.spans(address) => Lookup::Missing,
            _ => Lookup::Foreign,
        }
    }

    /// Reads an address such as `fe80::1%ib0`, and gives the interface's index with it.
    pub fn scoped_address(&self, text: &str) -> Lookup<(Ipv6Addr, u32)> {
        let Some((address, scope)) = text
            .split_once('%')
            .filter(|(_, scope)| is_infiniband_name(scope.as_bytes()) && !self.plan.has_namespaces())
        else {
            return Lookup::Foreign;
        };
        address
            .parse()
            .ok()
            .zip(self.interface_named(scope.as_bytes()).map(|interface| interface.ifindex))
            .into()
    }

    /// What `gethostid` gives: glibc swaps the halves of the host's address.
    pub fn host_id(&self) -> i32 {
        i32::from_ne_bytes(self.first_interface().ipv4.octets()).rotate_left(16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_missing_or_foreign() {
        let network = Network::sample();
        let interface = |host, number| Lookup::from(network.plan.interfaces(host).nth(number));
        assert_eq!(network.resolve("NODE3."), interface(2, 0));
        assert_eq!(network.resolve("node3-IB1"), interface(2, 1));
        assert_eq!(network.resolve("node1-ib1"), Lookup::Missing);
        for name in ["node4", "node1.example.org", "node1-ibm", "-ib0", ""] {
            assert_eq!(network.resolve(name), Lookup::Foreign, "{name}");
        }
    }
}
