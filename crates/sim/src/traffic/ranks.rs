//! Which adapter each rank uses.

use softib_topo::{End, Host, Hosts, MAX_LIDS, Topology, quoted};

use crate::SimError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Every host's first device, then every host's second. Neighbouring ranks share a rail.
    #[default]
    ByRail,
    ByHost,
    Random,
}

/// The user's choice of hosts and devices for the ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// A list like `node[1-8],login`, or `all`. If `None`, a file's hosts are those that it names.
    pub hosts: Option<String>,
    /// How many devices to use in each host. The default is all.
    pub rails: Option<usize>,
    /// The number of ranks. The default is one for each device.
    pub ranks: Option<usize>,
    pub order: Order,
}

/// The port of each rank, on one fabric.
pub struct Ranks<'a> {
    pub(super) topology: &'a Topology,
    all: Hosts,
    /// Positions in `all`, if hosts were listed.
    pub(super) listed: Option<Vec<usize>>,
    pub(super) ends: Vec<End>,
}

impl<'a> Ranks<'a> {
    /// Places the ranks. Each device takes part by its first port that has a cable.
    pub fn place(topology: &'a Topology, placement: &Placement, seed: u64) -> Result<Self, SimError> {
        let all = Hosts::of(topology);
        let find = |name: &String| {
            all.find(name).map(|(index, _)| index).map_err(|error| SimError::Invalid(error.to_string()))
        };
        let listed = match placement.hosts.as_deref() {
            None => None,
            Some(list) if list.eq_ignore_ascii_case("all") && all.find(list).is_err() => {
                Some((0..all.len()).collect())
            }
            Some(list) => Some(expand(list)?.iter().map(find).collect::<Result<Vec<_>, _>>()?),
        };
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) =
            listed.iter().flatten().find(|&&index| !seen.insert(index)).and_then(|&index| all.get(index))
        {
            return Err(SimError::Invalid(format!("{} is among the hosts twice", twice.name)));
        }

        let hosts: Vec<_> = listed.as_ref().map_or_else(
            || all.iter().collect(),
            |listed| listed.iter().filter_map(|&it| all.get(it)).collect(),
        );
        let devices = |host: &&Host| {
            let cabled = (0..host.devices.len()).filter_map(|position| port_of(topology, host, position));
            cabled.take(placement.rails.unwrap_or(usize::MAX)).enumerate().collect::<Vec<_>>()
        };
        let mut ends: Vec<_> = hosts.iter().flat_map(devices).collect();
        if placement.order == Order::Random {
            fastrand::Rng::with_seed(!seed).shuffle(&mut ends);
        }
        let wanted = placement.ranks.unwrap_or(ends.len());
        if wanted > ends.len() {
            return Err(SimError::Invalid(format!(
                "{wanted} ranks need a device each, and the hosts have {}",
                ends.len()
            )));
        }
        // A job fills whole hosts, in whichever order it numbers their devices.
        ends.truncate(wanted);
        if placement.order == Order::ByRail {
            ends.sort_by_key(|&(rail, _)| rail);
        }
        Ok(Self { topology, ends: ends.into_iter().map(|(_, end)| end).collect(), all, listed })
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Reads a rank's number, `HOST`, or `HOST/DEVICE` with the device's name or its position from 0.
    pub(super) fn find(&self, word: &str) -> Result<End, String> {
        self.find_among(word, |name| {
            self.all.find(name).map(|(index, _)| index).map_err(|error| error.to_string())
        })
    }

    /// Like [`find`](Self::find), but `position` says which of the fabric's hosts a name stands for.
    pub(super) fn find_among(
        &self,
        word: &str,
        position: impl Fn(&str) -> Result<usize, String>,
    ) -> Result<End, String> {
        if let Ok(rank) = word.parse::<usize>() {
            return self.ends.get(rank).copied().ok_or_else(|| {
                format!("there is no rank {rank}: the fabric has {}, which count from 0", self.ends.len())
            });
        }
        let (name, device) = word.split_once('/').unwrap_or((word, "0"));
        let host = self.all.get(position(name)?).expect("it is a host's position");
        let position =
            host.devices.iter().position(|it| it.name.eq_ignore_ascii_case(device)).or(device.parse().ok());
        let end = position.and_then(|position| port_of(self.topology, host, position));
        end.ok_or_else(|| format!("{} has no device {} with a cable", host.name, quoted(device)))
    }

    pub(super) fn host_position(&self, name: &str) -> Result<usize, softib_topo::UnknownHost> {
        self.all.find(name).map(|(index, _)| index)
    }
}

pub(super) fn is_rank(word: &str) -> bool {
    word.parse::<usize>().is_ok()
}

fn port_of(topology: &Topology, host: &Host, position: usize) -> Option<End> {
    let node = host.devices.get(position)?.node;
    topology.node(node).links().next().map(|(port, _)| End { node, port })
}

/// The names in a list of Slurm's kind, such as `node[1-4,7],login`.
fn expand(list: &str) -> Result<Vec<String>, SimError> {
    let invalid = || {
        SimError::Invalid(format!(
            "{} is no list of up to {MAX_LIDS} hosts, such as node[1-4,7],login",
            quoted(list)
        ))
    };
    let (mut names, mut rest) = (Vec::new(), list.trim());
    while !rest.is_empty() {
        let (stem, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        let Some(inside) = after.strip_prefix('[') else {
            names.push(stem.trim().to_owned());
            rest = after.trim_start_matches([',', ' ']);
            continue;
        };
        let (ranges, after) = inside.split_once(']').ok_or_else(invalid)?;
        let (suffix, after) = after.split_once(',').unwrap_or((after, ""));
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (low, high) = first
                .parse::<u32>()
                .ok()
                .zip(last.parse().ok())
                .filter(|(low, high)| low <= high)
                .ok_or_else(invalid)?;
            names.extend(
                (low..=high)
                    .take(MAX_LIDS + 1)
                    .map(|number| format!("{stem}{number:0width$}{suffix}", width = first.len().min(64))),
            );
            if names.len() > MAX_LIDS {
                return Err(invalid());
            }
        }
        rest = after.trim_start();
    }
    Ok(names)
}
