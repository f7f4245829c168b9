//! The interface ioctls of netdevice(7).

use std::net::Ipv4Addr;

use rustix::io::Errno;
use rustix::net::AddressFamily;

use super::{ARPHRD_INFINIBAND, Network, is_infiniband_name};

/// A `struct ifreq`: a name, and then a union.
pub type Request = [u8; 40];
const NAME_LENGTH: usize = 16;

pub const SIOCGIFCONF: u32 = 0x8912;
const SIOCGIFNAME: u32 = 0x8910;
const SIOCGIFFLAGS: u32 = 0x8913;
const SIOCGIFADDR: u32 = 0x8915;
const SIOCGIFDSTADDR: u32 = 0x8917;
const SIOCGIFBRDADDR: u32 = 0x8919;
const SIOCGIFNETMASK: u32 = 0x891b;
const SIOCGIFMETRIC: u32 = 0x891d;
const SIOCGIFMTU: u32 = 0x8921;
const SIOCGIFHWADDR: u32 = 0x8927;
const SIOCGIFINDEX: u32 = 0x8933;
const SIOCGIFTXQLEN: u32 = 0x8942;
const SIOCETHTOOL: u32 = 0x8946;
const SIOCGMIIREG: u32 = 0x8948;
const SIOCGIFMAP: u32 = 0x8970;
const SIOCSIFMAP: u32 = 0x8971;

/// Whether an ioctl's argument is a [`Request`]. `SIOCGIFCONF` and the two for bridges take another.
#[inline]
pub fn takes_request(command: u32) -> bool {
    matches!(command, SIOCGIFNAME | SIOCGIFFLAGS..=0x8938 | SIOCGIFTXQLEN..=0x8949 | SIOCGIFMAP | SIOCSIFMAP)
}

impl Network {
    /// What `SIOCGIFCONF` lists.
    pub fn configuration(&self) -> Vec<Request> {
        let entries = self.links().into_iter().map(|link| {
            let mut entry = [0; _];
            entry[..link.name.len()].copy_from_slice(link.name.as_bytes());
            entry[NAME_LENGTH..][..16].copy_from_slice(&socket_address(link.ipv4.0));
            entry
        });
        entries.collect()
    }

    /// `None` if the request is the kernel's to answer.
    pub fn control(&self, command: u32, request: &mut Request) -> Option<Result<(), Errno>> {
        let (name, value) = request.split_at_mut(NAME_LENGTH);
        if self.plan.has_namespaces() {
            let name = name.split(|byte| *byte == 0).next().filter(|_| command == SIOCGIFHWADDR)?;
            let [address, _] = self.ipoib_addresses(name)?;
            value[..16].copy_from_slice(&[&ARPHRD_INFINIBAND.to_ne_bytes(), &address[..14]].concat());
            return Some(Ok(()));
        }
        if command == SIOCGIFNAME {
            let found = self.interface_with_index(u32::from_ne_bytes(*value.first_chunk()?))?.name() + "\0";
            name[..found.len()].copy_from_slice(found.as_bytes());
            return Some(Ok(()));
        }
        let name = name.split(|byte| *byte == 0).next().filter(|name| is_infiniband_name(name))?;
        let Some(link) = self.interface_named(name).map(|interface| self.link(interface)) else {
            return Some(Err(Errno::NODEV));
        };
        let answer: Vec<u8> = match command {
            SIOCGIFFLAGS => (link.flags() as u16).to_ne_bytes().into(),
            SIOCGIFADDR | SIOCGIFDSTADDR => socket_address(link.ipv4.0).into(),
            SIOCGIFBRDADDR => socket_address(link.broadcast()?).into(),
            SIOCGIFNETMASK => socket_address(link.netmask()).into(),
            SIOCGIFMETRIC => vec![0; 4],
            SIOCGIFMAP => vec![0; value.len()],
            SIOCGIFMTU => link.mtu.to_ne_bytes().into(),
            SIOCGIFINDEX => link.index.to_ne_bytes().into(),
            SIOCGIFTXQLEN => link.queue_length.to_ne_bytes().into(),
            // Linux too cuts the address to the 14 bytes that a `sockaddr` holds.
            SIOCGIFHWADDR => {
                link.hardware_type.to_ne_bytes().into_iter().chain(link.hardware_address).take(16).collect()
            }
            SIOCETHTOOL..=SIOCGMIIREG => return Some(Err(Errno::OPNOTSUPP)),
            _ => return Some(Err(Errno::PERM)),
        };
        value[..answer.len()].copy_from_slice(&answer);
        Some(Ok(()))
    }
}

fn socket_address(address: Ipv4Addr) -> [u8; 16] {
    let mut bytes = [0; _];
    bytes[..2].copy_from_slice(&AddressFamily::INET.as_raw().to_ne_bytes());
    bytes[4..8].copy_from_slice(&address.octets());
    bytes
}
