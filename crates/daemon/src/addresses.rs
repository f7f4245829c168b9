//! Gives a fabric addresses that no other fabric in the network namespace has, whoever runs it.
//!
//! 127/8 is divided into blocks. The daemon claims one by binding an abstract Unix socket that is named after it.
//! Only one process can do that, and the kernel frees the name however the daemon ends.
//!
//! A fabric's TCP sockets may outlast it, in TIME_WAIT, and would be in the way of the next fabric's servers. So a
//! block that has no sockets is preferred.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, netdevice};
use softib_control::command::PortClaim;
use softib_hostnet::{FIRST_ADDRESS, FIRST_IFINDEX, Plan, addresses_in_use, sockets};

const FIRST: u32 = FIRST_ADDRESS.to_bits();
const END: u32 = Ipv4Addr::new(128, 0, 0, 0).to_bits();
const BLOCK: u32 = 4096;
/// Each claim costs a descriptor, and a suite may bind a new port in each test.
const MOST_PORTS: usize = 64;

/// The addresses and ports of the machine that this fabric holds.
#[derive(Default)]
pub struct AddressClaims {
    _blocks: Vec<OwnedFd>,
    /// The claimed ports of the machine's loopback address, oldest first.
    ports: VecDeque<(u16, OwnedFd)>,
}

impl AddressClaims {
    /// Claims free addresses, and returns the claims with the plan, placed at those addresses.
    pub fn claim(plan: Plan) -> Result<(Self, Plan)> {
        let (step, span) = (plan.block_size().max(BLOCK), plan.span());
        let in_use = BTreeSet::from_iter(addresses_in_use());
        let has_sockets = |base: &u32| {
            let [start, end] = [*base, base + span].map(|address| IpAddr::from(Ipv4Addr::from(address)));
            in_use.range(start..end).next().is_some()
        };
        let bases = (FIRST.next_multiple_of(step)..=END.saturating_sub(span)).step_by(step as usize);
        for base in bases.clone().filter(|base| !has_sockets(base)).chain(bases.filter(has_sockets)) {
            match (base..base + span).step_by(BLOCK as usize).map(claim_block).collect::<Result<Vec<_>, _>>()
            {
                Err(Errno::ADDRINUSE) => {}
                claims => {
                    let claims = claims.context("cannot claim addresses for the hosts")?;
                    let ifindex = free_ifindexes(&claims[0], plan.rails() as u32);
                    return Ok((
                        Self { _blocks: claims, ports: VecDeque::new() },
                        plan.place(base.into(), ifindex),
                    ));
                }
            }
        }
        bail!("127.0.0.0/8 has no room for the {span} addresses that the hosts need; stop another fabric")
    }

    pub fn claim_port(&mut self, port: u16) -> PortClaim {
        if self.ports.iter().any(|(held, _)| *held == port) {
            return PortClaim::Ours;
        }
        match sockets::claim_port(port) {
            Ok(claim) => self.ports.push_back((port, claim)),
            Err(Errno::ADDRINUSE) => return PortClaim::AnotherFabrics,
            Err(_) => return PortClaim::Ours,
        }
        if self.ports.len() > MOST_PORTS {
            self.ports.pop_front();
        }
        PortClaim::Ours
    }
}

fn claim_block(start: u32) -> Result<OwnedFd, Errno> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let name = format!("softib/addresses/{}", Ipv4Addr::from(start));
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

/// The first of `count` numbers that none of the machine's interfaces has.
fn free_ifindexes(socket: &OwnedFd, count: u32) -> u32 {
    let mut first = FIRST_IFINDEX;
    while let Some(taken) =
        (first..first + count).find(|index| netdevice::index_to_name(socket, *index).is_ok())
    {
        first = taken + 1;
    }
    first
}
