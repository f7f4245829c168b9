//! Pairs the hosts of two fabrics that share no name, by their order.
//!
//! One missing host must not shift all those after it, so the two lists are aligned as `diff` aligns lines: for the
//! best agreement in the hosts' numbers, their leaves' ports, and where each leaf's hosts begin and end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use softib_topo::{Host, Hosts, Topology};

use super::hosts::{is_nameless, socket};

/// How many hosts each fabric may have that the other lacks, beyond the difference in their counts.
const SLACK: usize = 8;
/// The largest table that is filled. Beyond it, the fabrics differ so much in size that hosts are paired as they come.
const MAX_CELLS: usize = 16 << 20;
/// What a cluster commonly adds to the numbers of a plan that counts from 1.
const USUAL_OFFSETS: [i64; 4] = [0, -1, 100, 1000];

/// What an alignment scores for each pair, and for what the two hosts agree in. A pair is worth most, so that no host is
/// left out for the sake of a chance agreement.
const PAIR: u32 = 12;
const NUMBER: u32 = 4;
const PORT: u32 = 3;
const BOUNDARY: u32 = 2;
/// What it scores for leaving a host out where the other fabric's numbers have a gap.
const GAP: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Name,
    /// By leaf and port, for names that say nothing of a host's place.
    Place,
}

struct Entry<'a> {
    host: &'a Host,
    number: Option<i64>,
    /// Hosts of one group share their leaves.
    group: usize,
    port: Option<u8>,
    /// Whether it is its group's first, and its last.
    bounds: [bool; 2],
    follows_gap: bool,
}

/// What counts in an alignment.
#[derive(Clone, Copy)]
struct Evidence {
    /// What has been added to the hosts' numbers, if they count.
    offset: Option<i64>,
    ports: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Pair,
    SkipOld,
    SkipNew,
}

pub(super) fn align<'a>(fabrics: [&Topology; 2], hosts: &'a [Hosts; 2], order: Order) -> Vec<[&'a Host; 2]> {
    let [old, new] = [0, 1].map(|side| entries(fabrics[side], &hosts[side], order));
    if old.len() * (old.len().abs_diff(new.len()) + 2 * SLACK) > MAX_CELLS {
        return old.iter().zip(&new).map(|(old, new)| [old.host, new.host]).collect();
    }
    let offsets = if order == Order::Name { offsets(&old, &new) } else { Vec::new() };
    let best = |ports| {
        let evidence =
            offsets.iter().copied().map(Some).chain([None]).map(|offset| Evidence { offset, ports });
        let alignments = evidence.map(|evidence| aligned(&old, &new, evidence));
        alignments.min_by_key(|(score, _)| Reverse(*score)).map(|(_, pairs)| pairs).unwrap_or_default()
    };
    // Ports that are in another order agree only by chance.
    let by_ports = best(true);
    let agreeing = by_ports.iter().filter(|[old, new]| old.port == new.port).count();
    let pairs = if 4 * agreeing > 3 * by_ports.len() { by_ports } else { best(false) };
    pairs.into_iter().map(|pair| pair.map(|entry| entry.host)).collect()
}

fn entries<'a>(topology: &Topology, hosts: &'a Hosts, order: Order) -> Vec<Entry<'a>> {
    let has_names = order == Order::Name && !hosts.iter().all(is_nameless);
    let (mut entries, mut groups, mut sizes) = (Vec::new(), HashMap::new(), Vec::<usize>::new());
    for host in hosts.iter().filter(|host| !has_names || !is_nameless(host)) {
        let sockets: Vec<_> = host.devices.iter().filter_map(|device| socket(topology, device)).collect();
        let known = commonest(sockets.iter().filter_map(|end| groups.get(&end.node).copied()));
        let group =
            known.filter(|&(_, votes)| 2 * votes > sockets.len()).map_or(sizes.len(), |(group, _)| group);
        sizes.resize(sizes.len().max(group + 1), 0);
        sizes[group] += 1;
        sockets.iter().for_each(|end| _ = groups.entry(end.node).or_insert(group));

        let label = host.name.split('.').next().unwrap_or_default();
        let digits = label.rsplit(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        let number = digits.and_then(|digits| digits.parse::<u32>().ok()).map(i64::from);
        let port = commonest(sockets.iter().map(|end| end.port)).map(|(port, _)| port);
        entries.push(Entry { host, number, group, port, bounds: [true; 2], follows_gap: false });
    }
    if order == Order::Place {
        entries.sort_by_key(|entry| (Reverse(sizes[entry.group]), entry.group, entry.port));
    }
    for index in 1..entries.len() {
        let [before, entry] = &mut entries[index - 1..=index] else { unreachable!("the range has two") };
        (before.bounds[1], entry.bounds[0]) = (before.group != entry.group, before.group != entry.group);
        entry.follows_gap = before.number.zip(entry.number).is_some_and(|(before, own)| own > before + 1);
    }
    entries
}

fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// What may have been added to the hosts' numbers: each offset under which nearly all of them recur.
fn offsets(old: &[Entry], new: &[Entry]) -> Vec<i64> {
    let [was, is] =
        [old, new].map(|list| list.iter().filter_map(|entry| entry.number).collect::<HashSet<_>>());
    let ends = [is.iter().min().zip(was.iter().min()), is.iter().max().zip(was.iter().max())];
    let others =
        ends.into_iter().flatten().map(|(is, was)| is - was).filter(|it| !USUAL_OFFSETS.contains(it));
    let recurring = |offset: &i64| was.iter().filter(|&number| is.contains(&(number + offset))).count();
    let fits = |offset: &i64| 4 * recurring(offset) > 3 * old.len().min(new.len());
    USUAL_OFFSETS.into_iter().chain(others).filter(fits).collect()
}

/// The best alignment, and its score. In a tie, the hosts that are left over are the last ones.
fn aligned<'a, 'h>(
    old: &'a [Entry<'h>],
    new: &'a [Entry<'h>],
    evidence: Evidence,
) -> (u32, Vec<[&'a Entry<'h>; 2]>) {
    let agreement = |old: &Entry, new: &Entry| {
        let has_number = old
            .number
            .zip(evidence.offset)
            .is_some_and(|(number, offset)| new.number == Some(number + offset));
        let bounds = old.bounds.iter().zip(new.bounds).filter(|&(&old, new)| old && new).count() as u32;
        PAIR + NUMBER * u32::from(has_number)
            + PORT * u32::from(evidence.ports && old.port == new.port)
            + BOUNDARY * bounds
    };
    // Row `i` has a band of the positions `j` in `new`: the cell `k` is for `j = i + k - below`.
    let below = old.len().saturating_sub(new.len()) + SLACK;
    let width = old.len().abs_diff(new.len()) + 2 * SLACK + 1;
    let (mut steps, mut next) = (vec![Step::SkipOld; old.len() * width], vec![0; width]);
    for i in (0..old.len()).rev() {
        let mut row = vec![0; width];
        for k in (0..width).rev() {
            let Some(other) = (i + k).checked_sub(below).and_then(|j| new.get(j)) else { continue };
            let choices = [
                (row.get(k + 1).map_or(0, |rest| rest + GAP * u32::from(old[i].follows_gap)), Step::SkipNew),
                (k.checked_sub(1).map_or(0, |k| next[k] + GAP * u32::from(other.follows_gap)), Step::SkipOld),
                (next[k] + agreement(&old[i], other), Step::Pair),
            ];
            (row[k], steps[i * width + k]) =
                choices.into_iter().max_by_key(|it| it.0).expect("there are three");
        }
        next = row;
    }

    let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
    while i < old.len() && j < new.len() {
        match steps[i * width + j + below - i] {
            Step::Pair => {
                pairs.push([&old[i], &new[j]]);
                (i, j) = (i + 1, j + 1);
            }
            Step::SkipOld => i += 1,
            Step::SkipNew => j += 1,
        }
    }
    (next[below], pairs)
}
