//! Who should be master (IBA 14.4.1).
//!
//! The highest priority ranks first, and in a tie the lowest GUID. A GUID alone unseats a running master only if its
//! owner asks, as OpenSM does with trap 144 and this manager never does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use softib_topo::End;
use softib_wire::Guid;
use softib_wire::smp::{SmInfo, SmState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Rule,
    StandBy(End),
    HandOver(End),
    /// Another master has to hand over first.
    AwaitHandover(End),
}

fn rank(manager: &SmInfo) -> (u8, Reverse<Guid>) {
    (manager.priority, Reverse(manager.guid))
}

pub(crate) fn is_in(manager: &SmInfo, state: SmState) -> bool {
    manager.state == state as u8
}

/// Whether `other` has this manager's SM_Key. A manager with no SM_Key accepts any.
pub(crate) fn is_trusted(own: &SmInfo, other: &SmInfo) -> bool {
    own.sm_key == 0 || own.sm_key == other.sm_key
}

/// Whether a manager that is not master should leave the subnet to `other`.
pub(crate) fn defers_to(own: &SmInfo, other: &SmInfo) -> bool {
    is_in(other, SmState::Master)
        || (is_trusted(own, other) && !is_in(other, SmState::NotActive) && rank(other) > rank(own))
}

/// Decides what this manager should do. `claimants` are the ports whose managers have asked for a handover.
pub(crate) fn decide(own: &SmInfo, others: &BTreeMap<End, SmInfo>, claimants: &HashSet<Guid>) -> Verdict {
    let best = |qualifies: &dyn Fn(&SmInfo) -> bool| {
        let qualified = others.iter().filter(|(_, other)| qualifies(other));
        qualified.max_by_key(|(_, other)| (is_in(other, SmState::Master), rank(other))).map(|(&end, _)| end)
    };
    if !is_in(own, SmState::Master) {
        return best(&|other| defers_to(own, other)).map_or(Verdict::Rule, Verdict::StandBy);
    }
    let is_rival = |other: &SmInfo| is_trusted(own, other) && is_in(other, SmState::Master);
    let is_heir = |other: &SmInfo| {
        let has_claim = other.priority > own.priority || claimants.contains(&other.guid);
        is_trusted(own, other) && is_in(other, SmState::Standby) && has_claim
    };
    let heir = best(&|other| rank(other) > rank(own) && (is_rival(other) || is_heir(other)));
    heir.map(Verdict::HandOver).or(best(&is_rival).map(Verdict::AwaitHandover)).unwrap_or(Verdict::Rule)
}
