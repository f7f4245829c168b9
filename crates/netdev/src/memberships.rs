//! The IP groups that a host has joined on an interface, as the kernel lists them.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub fn of(index: u32) -> Vec<IpAddr> {
    let read = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    let index = index.to_string();
    ipv4(&read("igmp"), &index).chain(ipv6(&read("igmp6"), &index)).collect()
}

/// The group by which neighbours ask for an address (RFC 4291, section 2.7.1).
pub fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    (0xff02 << 112 | 0x1ff << 24 | address.to_bits() & 0xff_ffff).into()
}

/// The groups in `/proc/net/igmp`, where an interface's line is followed by an indented one for each group.
fn ipv4<'a>(table: &'a str, index: &'a str) -> impl Iterator<Item = IpAddr> + 'a {
    let own = table.lines().skip_while(move |line| line.split('\t').next() != Some(index)).skip(1);
    own.map_while(|line| u32::from_str_radix(line.strip_prefix('\t')?.split_whitespace().next()?, 16).ok())
        .map(|group| Ipv4Addr::from(group.to_ne_bytes()).into())
}

fn ipv6<'a>(table: &'a str, index: &'a str) -> impl Iterator<Item = IpAddr> + 'a {
    const INTERFACE_LOCAL: u16 = 1;
    let groups =
        table.lines().filter_map(move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [own, _, group, ..] if own == index => u128::from_str_radix(group, 16).ok().map(Ipv6Addr::from),
            _ => None,
        });
    groups.filter(|group| group.segments()[0] & 0xf != INTERFACE_LOCAL).map(IpAddr::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_interfaces_own_groups_are_read() {
        let group = |octets| format!("\t\t\t\t{:08X}     1 0:00000000\t\t0\n", u32::from_ne_bytes(octets));
        let table = format!(
            "Idx\tDevice    : Count Querier\n3\tib0       :     2      V3\n{}{}30\tib1 :     1      V3\n{}",
            group([239, 1, 2, 3]),
            group([224, 0, 0, 1]),
            group([239, 9, 9, 9]),
        );
        assert_eq!(
            ipv4(&table, "3").map(|group| group.to_string()).collect::<Vec<_>>(),
            ["239.1.2.3", "224.0.0.1"]
        );
        let table = "1    lo   ff020000000000000000000000000002     1 0000000C 0\n\
                     3    ib0  ff020000000000000000000000000001     1 0000000C 0\n\
                     3    ib0  ff010000000000000000000000000001     1 00000008 0\n";
        assert_eq!(ipv6(table, "3").map(|group| group.to_string()).collect::<Vec<_>>(), ["ff02::1"]);
        assert_eq!(solicited_node("fe80::202:c900:9:1".parse().unwrap()).to_string(), "ff02::1:ff09:1");
    }
}
