//! P_Key tables: those of end ports, and the copies by which switches enforce them.
//!
//! A queue pair names its partition by an index into its port's table, so a key stays where it is.

use softib_topo::End;
use softib_wire::Pkey;
use softib_wire::smp::PkeyBlock;

use crate::config::Enforcement;
use crate::request::{Request, Task};
use crate::settings::{PortSettings, Role};
use crate::survey::{FoundPort, Load, Survey};
use crate::{Config, Error};

/// The most entries of a table that are managed, which is far more than hardware has. Any beyond are left alone.
const MAX_ENTRIES: usize = 2048;
const EMPTY: Pkey = Pkey(0);

pub(crate) fn partition(pkey: Pkey) -> u16 {
    pkey.as_limited().0
}

pub(crate) fn room(survey: &Survey, end: End) -> usize {
    let node = survey.node(end.node);
    let enforcing = node.switch.as_ref().filter(|_| end.port != 0);
    let room = enforcing.map_or(node.info.partition_cap, |switch| switch.info.partition_enforcement_cap);
    usize::from(room).min(MAX_ENTRIES)
}

fn blocks(survey: &Survey, end: End) -> std::ops::Range<u16> {
    0..room(survey, end).div_ceil(PkeyBlock::LEN) as u16
}

fn trimmed(table: &[Pkey]) -> Box<[Pkey]> {
    table[..table.iter().rposition(|&key| key != EMPTY).map_or(0, |last| last + 1)].into()
}

pub(crate) fn block(table: &[Pkey], block: u16) -> PkeyBlock {
    let first = usize::from(block) * PkeyBlock::LEN;
    PkeyBlock { keys: std::array::from_fn(|index| table.get(first + index).copied().unwrap_or(EMPTY)) }
}

/// The switch's port that an adapter's port is cabled to.
fn facing(survey: &Survey, end: End) -> Option<End> {
    survey.port(end).peer.filter(|peer| survey.node(peer.node).is_switch())
}

/// Whether a switch's port is enforcing a table that the manager has no partitions to replace with.
fn is_kept(survey: &Survey, config: &Config, end: End) -> bool {
    config.partitions.is_none() && is_enforcing(survey, end)
}

fn is_enforcing(survey: &Survey, end: End) -> bool {
    survey.is_in_use(end) && PortSettings::found(survey, end).enforcement != Enforcement::OFF
}

/// Asks for an end port's table, and for its switch's copy if that is in force, unless they are known.
pub(crate) fn read(survey: &mut Survey, end: End, requests: &mut Vec<Request>) {
    read_table(survey, end, requests);
    if let Some(facing) = facing(survey, end).filter(|&facing| is_enforcing(survey, facing)) {
        read_table(survey, facing, requests);
    }
}

fn read_table(survey: &mut Survey, end: End, requests: &mut Vec<Request>) {
    if survey.port(end).pkey_load == Load::Unknown {
        requests.extend(blocks(survey, end).map(|block| Request { end, task: Task::GetPkeys(block) }));
        let port = survey.port_mut(end);
        (port.pkeys, port.pkey_load) = (Box::default(), Load::Pending);
    }
}

pub(crate) fn record(port: &mut FoundPort, number: u16, block: &PkeyBlock) {
    let (mut table, first) = (port.pkeys.to_vec(), usize::from(number) * PkeyBlock::LEN);
    table.resize(table.len().max(first + PkeyBlock::LEN), EMPTY);
    table[first..][..PkeyBlock::LEN].copy_from_slice(&block.keys);
    port.pkeys = trimmed(&table);
}

/// Which packets a switch's port should check.
pub(crate) fn enforcement(survey: &Survey, config: &Config, end: End) -> Enforcement {
    let wanted = PortSettings::wanted(survey, config, end).enforcement;
    if config.enforcement.is_none() && is_kept(survey, config, end) {
        return wanted;
    }
    let info = &survey.switch(end.node).info;
    let applies = Role::of(survey, end) == Role::Leaf
        && info.partition_enforcement_cap != 0
        && survey.port(end).pkey_load != Load::Refused;
    Enforcement {
        inbound: applies && wanted.inbound && info.inbound_enforcement_cap,
        outbound: applies && wanted.outbound && info.outbound_enforcement_cap,
    }
}

/// Loads the blocks that differ into an end port, and into the switch's port that faces it.
pub(crate) fn load(
    survey: &mut Survey,
    config: &Config,
    end: End,
    requests: &mut Vec<Request>,
    problems: &mut Vec<Error>,
) {
    let is_manager = end == survey.own_port().end;
    let (held, own_room) = (&survey.port(end).pkeys, room(survey, end));
    let (table, wanted) = match (&config.partitions, survey.memberships.table_of(survey.end_port(end).guid)) {
        (Some(partitions), _) => {
            let wanted = partitions.pkeys_of(survey.subject(end));
            (arrange(held, &wanted, own_room), wanted.len())
        }
        (None, Some(kept)) => {
            let table = if is_manager { opened(kept, own_room) } else { kept.into() };
            let count = table.iter().filter(|&&key| partition(key) != 0).count();
            (table, count)
        }
        (None, None) if survey.is_in_use(end) && held.contains(&Pkey::DEFAULT) => (held.clone(), 1),
        (None, None) => (arrange(held, &[Pkey::DEFAULT], own_room), 1),
    };
    let crowded = |survey: &Survey, end| {
        let room = room(survey, end);
        (wanted > room).then(|| Error::TooManyPkeys { place: survey.name(end), room, wanted })
    };
    problems.extend(crowded(survey, end));

    if let Some(facing) =
        facing(survey, end).filter(|&end| enforcement(survey, config, end) != Enforcement::OFF)
    {
        let (held, room) = (&survey.port(facing).pkeys, room(survey, facing));
        let copy = if is_kept(survey, config, facing) {
            if is_manager { opened(held, room) } else { held.clone() }
        } else {
            problems.extend(crowded(survey, facing));
            // A switch only searches its table, so the keys' indices do not matter there.
            let fits = table.len() <= room;
            table.iter().copied().filter(|&key| fits || key != EMPTY).take(room).collect()
        };
        replace(survey, facing, copy, requests);
    }
    replace(survey, end, table, requests);
}

/// The same table with full membership of the default partition, without which limited members could not
/// reach the administrator on this port.
fn opened(table: &[Pkey], room: usize) -> Box<[Pkey]> {
    let mut table = table.to_vec();
    table.resize(room.min(table.len() + 1), EMPTY);
    let places = [Pkey::DEFAULT, Pkey::DEFAULT.as_limited(), EMPTY, EMPTY.as_full()];
    if let Some(index) = places.iter().find_map(|place| table.iter().position(|key| key == place)) {
        table[index] = Pkey::DEFAULT;
    }
    trimmed(&table)
}

fn replace(survey: &mut Survey, end: End, table: Box<[Pkey]>, requests: &mut Vec<Request>) {
    let blocks = blocks(survey, end);
    let port = survey.port_mut(end);
    if port.pkey_load == Load::Refused {
        return;
    }
    let is_known = port.pkey_load != Load::Unknown;
    let differing = blocks.filter(|&number| !is_known || block(&port.pkeys, number) != block(&table, number));
    requests.extend(differing.map(|number| Request { end, task: Task::SetPkeys(number) }));
    (port.pkeys, port.pkey_load) = (table, Load::Pending);
}

/// A table of the first `room` wanted keys, with each partition at the index that it has in `held`.
/// A first key other than the default partition's is one that a rule puts at index 0.
fn arrange(held: &[Pkey], wanted: &[Pkey], room: usize) -> Box<[Pkey]> {
    let mut waiting = wanted[..wanted.len().min(room)].to_vec();
    let mut table = vec![EMPTY; room.min(held.len() + waiting.len())];
    let held_at = |index: usize| held.get(index).copied().unwrap_or(EMPTY);
    let has = |keys: &[Pkey], key: Pkey| keys.iter().any(|&other| partition(other) == partition(key));
    if let Some(&first) = waiting.first() {
        let moves_nothing = !has(held, first) && !has(&waiting, held_at(0));
        if partition(first) != partition(Pkey::DEFAULT) || moves_nothing {
            table[0] = waiting.remove(0);
        }
    }
    // An entry that has just been emptied is used last: queue pairs may still point at it.
    let fits: [fn(Pkey, Pkey) -> bool; 4] = [
        |key, held| key == held,
        |key, held| partition(key) == partition(held),
        |_, held| partition(held) == 0,
        |_, _| true,
    ];
    for fits in fits {
        waiting.retain(|&key| {
            let place = (0..table.len()).find(|&index| table[index] == EMPTY && fits(key, held_at(index)));
            place.map(|index| table[index] = key).is_none()
        });
    }
    trimmed(&table)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arranged(held: &[u16], wanted: &[u16], room: usize) -> Vec<u16> {
        let keys = |keys: &[u16]| keys.iter().copied().map(Pkey).collect::<Vec<_>>();
        arrange(&keys(held), &keys(wanted), room).iter().map(|key| key.0).collect()
    }

    #[test]
    fn keys_keep_their_indices() {
        assert_eq!(arranged(&[], &[0xffff, 0x8001], 8), [0xffff, 0x8001]);
        assert_eq!(arranged(&[0xffff, 0x8001, 0x8002], &[0x7fff, 2, 0x8003], 8), [0x7fff, 0, 2, 0x8003]);
        assert_eq!(arranged(&[0x8001, 0xffff], &[0xffff, 0x8001], 8), [0x8001, 0xffff]);
        assert_eq!(arranged(&[0xffff, 1, 0x8001], &[0xffff, 0x8001, 1], 8), [0xffff, 1, 0x8001]);
    }

    #[test]
    fn an_emptied_entry_is_used_only_when_no_other_is_free() {
        assert_eq!(arranged(&[0xffff, 0x8001], &[0xffff, 0x8002], 2), [0xffff, 0x8002]);
        assert_eq!(arranged(&[0xffff], &[0xffff, 0x8001, 0x8002], 2), [0xffff, 0x8001]);
        assert_eq!(arranged(&[0xffff], &[0xffff], 0), []);
    }

    #[test]
    fn a_rule_can_claim_index_0() {
        assert_eq!(arranged(&[0xffff, 0x8002], &[0x8001, 0xffff, 0x8002], 8), [0x8001, 0x8002, 0xffff]);
        assert_eq!(arranged(&[0x8005], &[0xffff], 8), [0xffff]);
    }
}
