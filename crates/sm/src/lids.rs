//! Gives each end port its LIDs, keeping those that it finds wherever they are sound.

use std::collections::HashMap;

use softib_topo::End;
use softib_wire::Lid;

use crate::Error;
use crate::survey::Survey;

/// Each end port's base LID and LMC. A port whose LIDs are invalid, or are taken by a port with a
/// lower GUID, gets the lowest free LID and no LMC.
pub(crate) fn assign(survey: &Survey) -> Result<HashMap<End, (Lid, u8)>, Error> {
    let capacities = survey.switches().map(|switch| survey.node(switch.node).switch_info.linear_fdb_cap);
    let limit = capacities.map(|capacity| Lid(capacity.saturating_sub(1))).fold(Lid::MAX_UNICAST, Lid::min);
    let mut taken = vec![false; usize::from(limit.0) + 1];
    let mut ends: Vec<_> = survey.end_ports().collect();
    ends.sort_by_key(|&end| survey.port(end).guid);

    let mut addresses = HashMap::with_capacity(ends.len());
    for &end in &ends {
        let info = &survey.port(end).info;
        let block =
            info.lid.block(info.lmc).and_then(|lids| taken.get_mut(lids.start.into()..lids.end.into()));
        if let Some(block) = block.filter(|block| !block.contains(&true)) {
            block.fill(true);
            addresses.insert(end, (info.lid, info.lmc));
        }
    }
    let mut free = (1..=limit.0).filter(|&lid| !taken[usize::from(lid)]);
    ends.retain(|end| !addresses.contains_key(end));
    for end in ends {
        let lid = free.next().ok_or_else(|| Error::OutOfLids { place: survey.name(end), limit })?;
        addresses.insert(end, (Lid(lid), 0));
    }
    Ok(addresses)
}
