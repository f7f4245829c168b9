//! Slurm's `topology.conf` and `topology.yaml`, for its `topology/tree` plugin.
//!
//! Slurm wants only to know which hosts are near. So each host is listed once, under the switch of its
//! first device, and of switches with the same switches below them only one is written.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, Write};

use softib_topo::{End, Host, Hosts, Names, NodeId, Subnets, Tiers, Topology, natural_order};

use crate::words::{count, list};

/// One `SwitchName=` line, or one entry of `switches`.
struct Switch {
    name: String,
    /// Whether the members are hosts, and not switches.
    is_leaf: bool,
    members: Vec<String>,
}

#[derive(Default)]
struct Lines {
    switches: Vec<Switch>,
    names: HashSet<String>,
    /// The lines that are no other line's member.
    tops: BTreeSet<usize>,
    by_members: HashMap<BTreeSet<usize>, usize>,
}

pub(super) fn write_conf(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# topology.conf for Slurm's topology/tree plugin, written by softib")?;
    switches(topology).iter().try_for_each(|Switch { name, is_leaf, members }| {
        writeln!(
            out,
            "SwitchName={name} {}={}",
            if *is_leaf { "Nodes" } else { "Switches" },
            host_list(members)
        )
    })
}

/// Names have nothing to escape. They are quoted since YAML would take `no` or `1e3` for something other than text.
pub(super) fn write_yaml(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let switches = switches(topology);
    writeln!(out, "# topology.yaml for Slurm's topology/tree plugin, written by softib")?;
    writeln!(out, "---\n- topology: infiniband\n  cluster_default: true\n  tree:")?;
    writeln!(out, "    switches:{}", if switches.is_empty() { " []" } else { "" })?;
    switches.iter().try_for_each(|Switch { name, is_leaf, members }| {
        let key = if *is_leaf { "nodes" } else { "children" };
        writeln!(out, "      - switch: \"{name}\"\n        {key}: \"{}\"", host_list(members))
    })
}

/// A warning about the hosts whose names are not as their adapters' descriptions have them, if there are any.
pub fn made_up_names(topology: &Topology) -> Option<String> {
    let is_stated = |host: &&Host| {
        let mut descriptions = host.devices.iter().map(|device| &topology.node(device.node).description);
        descriptions.any(|text| text.split_whitespace().next() == Some(&host.name))
    };
    let hosts = Hosts::of(topology);
    let names: Vec<_> = hosts.iter().filter(|host| !is_stated(host)).map(|host| &host.name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "softib made up the names of {}, which Slurm will not know: {}. Their adapters' descriptions give no \
             name that can be used as it is; name them with --node-name-map",
            count(names.len(), "host"),
            list(names)
        )
    })
}

fn switches(topology: &Topology) -> Vec<Switch> {
    let (names, tiers, hosts) = (Names::of(topology), Tiers::of(topology), Hosts::of(topology));
    let mut homes = BTreeMap::<NodeId, Vec<String>>::new();
    for host in hosts.iter() {
        let switch = host.devices.iter().find_map(|device| topology.trunks(device.node).next());
        switch.iter().for_each(|(_, link)| homes.entry(link.peer.node).or_default().push(host.name.clone()));
    }

    let (mut lines, mut is_seen) = (Lines::default(), HashSet::new());
    let (subnets, mut routed) = (Subnets::of(topology), BTreeMap::<_, BTreeSet<_>>::new());
    for first in topology.switches() {
        let mut island = Vec::from_iter(is_seen.insert(first).then_some(first));
        let mut next = 0;
        while let Some(&switch) = island.get(next) {
            island.extend(
                topology.trunks(switch).map(|(_, link)| link.peer.node).filter(|&peer| is_seen.insert(peer)),
            );
            next += 1;
        }
        island.sort_by(|&a, &b| {
            tiers.level(a).cmp(&tiers.level(b)).then_with(|| natural_order(names.node(a), names.node(b)))
        });

        let mut line_of = HashMap::new();
        for switch in island {
            let is_below = |peer: &NodeId| tiers.level(*peer) < tiers.level(switch);
            let below = topology.trunks(switch).map(|(_, link)| link.peer.node).filter(is_below);
            let mut members: BTreeSet<_> = below.filter_map(|peer| line_of.get(&peer).copied()).collect();
            let name = names.short(switch);
            // A line lists either hosts or switches, so a spine's own hosts get a line to themselves.
            let own_name = if members.is_empty() { name.clone() } else { format!("{name}-hosts") };
            members.extend(homes.remove(&switch).map(|hosts| lines.add(&own_name, true, hosts)));
            line_of.extend(lines.over(&name, members).map(|line| (switch, line)));
        }
        // A job can span only hosts that have a switch in common.
        let tops = std::mem::take(&mut lines.tops);
        let end = End { node: first, port: 0 };
        let name = subnets.number(end).map_or("fabric".to_owned(), |number| format!("subnet{number}"));
        routed.entry(subnets.routed_key(end)).or_default().extend(lines.over(&name, tops));
        lines.tops.clear();
    }
    routed.into_values().for_each(|tops| _ = lines.over("routers", tops));

    lines.switches.iter_mut().for_each(|switch| switch.members.sort_by(|a, b| natural_order(a, b)));
    lines.switches
}

impl Lines {
    /// The line for a switch above these member lines. An existing line is reused where one fits.
    fn over(&mut self, name: &str, members: BTreeSet<usize>) -> Option<usize> {
        if members.len() < 2 {
            return members.first().copied();
        } else if let Some(&line) = self.by_members.get(&members) {
            return Some(line);
        }
        self.tops.retain(|line| !members.contains(line));
        let line =
            self.add(name, false, members.iter().map(|&line| self.switches[line].name.clone()).collect());
        self.by_members.insert(members, line);
        Some(line)
    }

    fn add(&mut self, wanted: &str, is_leaf: bool, members: Vec<String>) -> usize {
        let words =
            wanted.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let mut name: String = words.collect::<Vec<_>>().join("-").chars().take(48).collect();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "switch");
        }
        while !self.names.insert(name.to_ascii_lowercase()) {
            name = format!("{name}-{}", self.switches.len() + 1);
        }
        self.tops.insert(self.switches.len());
        self.switches.push(Switch { name, is_leaf, members });
        self.switches.len() - 1
    }
}

/// Compresses names in natural order into a Slurm host list, such as `node[1-4,7],login`.
pub(super) fn host_list(names: &[String]) -> String {
    let split = |name| {
        let stem = str::trim_end_matches(name, |c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        (stem, digits, digits.parse::<u32>().ok().filter(|_| digits.len() < 9))
    };
    let names: Vec<_> = names.iter().map(|name| split(name)).collect();
    let families = names.chunk_by(|a, b| a.0 == b.0 && a.2.is_some() && b.2.is_some()).map(|family| {
        let [(stem, digits, _)] = family else {
            // A range's first number sets its width, so `n08` may run on to `n09` and `n10`, but not to `n9`.
            let runs = family
                .chunk_by(|a, b| a.2.is_some_and(|number| format!("{:01$}", number + 1, a.1.len()) == b.1));
            let runs: Vec<_> = runs
                .map(|run| {
                    if let [first, .., last] = run {
                        format!("{}-{}", first.1, last.1)
                    } else {
                        run[0].1.to_owned()
                    }
                })
                .collect();
            return format!("{}[{}]", family[0].0, runs.join(","));
        };
        format!("{stem}{digits}")
    });
    families.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_fold_into_ranges() {
        for (names, expected) in [
            ("a", "a"),
            ("login n1 n2 n3 n7 n9 n10", "login,n[1-3,7,9-10]"),
            ("n08 n09 n10 n011", "n[08-10,011]"),
            ("n n1 r1n1 r1n2 r2n1", "n,n1,r1n[1-2],r2n1"),
        ] {
            assert_eq!(super::host_list(&Vec::from_iter(names.split(' ').map(str::to_owned))), expected);
        }
    }
}
