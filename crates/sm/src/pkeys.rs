//! P_Key tables: those of end ports, and the copies by which switches enforce them.
//!
//! A queue pair names its partition by an index into its port's table, so a key stays where it is.

use softib_topo::End;
use softib_wire::Pkey;
use softib_wire::smp::{NodeInfo, PkeyBlock};

use crate::config::{EndPort, PortKind};
use crate::request::{Request, Task};
use crate::survey::{FoundPort, Load, Survey};
use crate::{Config, Error};

/// Far more than hardware has. Entries beyond it are left alone.
const MAX_ENTRIES: usize = 2048;
const EMPTY: Pkey = Pkey(0);

fn partition(pkey: Pkey) -> u16 {
    pkey.as_limited().0
}

fn room(survey: &Survey, end: End) -> usize {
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

/// Asks for an end port's table, unless it is known.
pub(crate) fn read(survey: &mut Survey, end: End, requests: &mut Vec<Request>) {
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

/// Whether a switch's port should check the packets that enter by it, and those that leave.
pub(crate) fn enforcement(survey: &Survey, config: &Config, end: End) -> (bool, bool) {
    let (info, port) = (&survey.switch(end.node).info, survey.port(end));
    let applies = port.peer.is_some_and(|peer| !survey.node(peer.node).is_switch())
        && info.partition_enforcement_cap != 0
        && port.pkey_load != Load::Refused;
    (
        applies && config.enforce_inbound && info.inbound_enforcement_cap,
        applies && config.enforce_outbound && info.outbound_enforcement_cap,
    )
}

/// Loads the blocks that differ into an end port, and into the switch's port that faces it.
pub(crate) fn load(
    survey: &mut Survey,
    config: &Config,
    end: End,
    requests: &mut Vec<Request>,
    problems: &mut Vec<Error>,
) {
    let kind = match survey.node(end.node).info.node_type {
        NodeInfo::SWITCH => PortKind::Switch,
        NodeInfo::ROUTER => PortKind::Router,
        _ => PortKind::Adapter,
    };
    let (guid, is_manager) = (survey.end_port(end).guid, end == survey.own_port().end);
    let wanted = config.partitions.pkeys_of(EndPort { guid, kind, is_manager });
    let crowded = |survey: &Survey, end| {
        let room = room(survey, end);
        (wanted.len() > room).then(|| Error::TooManyPkeys {
            place: survey.name(end),
            room,
            wanted: wanted.len(),
        })
    };
    problems.extend(crowded(survey, end));
    let table = arrange(&survey.port(end).pkeys, &wanted, room(survey, end));

    let facing = survey.port(end).peer.filter(|peer| survey.node(peer.node).is_switch());
    if let Some(facing) = facing.filter(|&facing| enforcement(survey, config, facing) != (false, false)) {
        problems.extend(crowded(survey, facing));
        let mut copy = table.to_vec();
        // A switch only searches its table, so there the places do not matter.
        if copy.len() > room(survey, facing) {
            copy.retain(|&key| key != EMPTY);
            copy.truncate(room(survey, facing));
        }
        replace(survey, facing, copy.into(), requests);
    }
    replace(survey, end, table, requests);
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
