//! The TAP by which the kernel of the gateway's host forwards IP between the fabric and the Ethernet.
//!
//! The kernel routes the subnet's spare addresses to it, and so answers ARP for them on the fabric. It also fragments,
//! finishes checksums and reports path MTUs.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use softib_hostnet::{Interface, Plan, add_route};
use softib_sys::tap::{self, Tap};

use crate::frames::Mac;

const NAME: &str = "gateway0";

/// This thread must be in the host's network namespace. The TAP and its routes go when it is dropped.
pub fn create(plan: &Plan, interface: &Interface, mac: Mac, mtu: u32) -> Result<Tap> {
    let tap = Tap::with_offload_headers(NAME, mac).with_context(|| format!("cannot make {NAME}"))?;
    let own = interface.name();
    for name in
        [format!("conf/{own}/forwarding"), format!("conf/{own}/proxy_arp"), format!("conf/{NAME}/forwarding")]
    {
        let path = format!("/proc/sys/net/ipv4/{name}");
        fs::write(&path, "1").with_context(|| format!("cannot write {path} on the gateway's host"))?;
    }
    // Without these the first ARP only takes longer, and the kernel sends some frames that go nowhere.
    let _ = fs::write(format!("/proc/sys/net/ipv4/neigh/{own}/proxy_delay"), "0");
    let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{NAME}/disable_ipv6"), "1");
    tap.set_mtu(mtu.min(65_000) as u16)
        .and_then(|()| tap.set_carrier(true))
        .and_then(|()| tap::bring_up(NAME))?;
    for (subnet, prefix_length) in
        plan.spare_addresses().into_iter().flat_map(|run| subnets(run.start, run.end))
    {
        add_route((subnet, prefix_length), tap.index, interface.ipv4)
            .with_context(|| format!("cannot route {subnet}/{prefix_length} to {NAME}"))?;
    }
    Ok(tap)
}

/// The fewest subnets that hold just the addresses from `start` up to `end`.
fn subnets(start: Ipv4Addr, end: Ipv4Addr) -> impl Iterator<Item = (Ipv4Addr, u8)> {
    let mut next = start.to_bits();
    std::iter::from_fn(move || {
        let (subnet, bits) =
            (next, end.to_bits().checked_sub(next)?.checked_ilog2()?.min(next.trailing_zeros()));
        next += 1 << bits;
        Some((subnet.into(), 32 - bits as u8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_cover_a_run_exactly() {
        let cover = |start, end| {
            let found = subnets(Ipv4Addr::new(10, 0, 0, start), Ipv4Addr::new(10, 0, 0, end));
            Vec::from_iter(found.map(|(subnet, length)| (subnet.octets()[3], length)))
        };
        assert_eq!(cover(17, 41), [(17, 32), (18, 31), (20, 30), (24, 29), (32, 29), (40, 32)]);
        assert_eq!([cover(1, 1), cover(2, 1)], [[]; 2]);
    }
}
