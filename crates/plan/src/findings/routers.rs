//! Routers that join nothing, and routers whose loss alone would part subnets.

use softib_topo::{End, Subnets};

use super::{Findings, Kind, Severity, whole};

pub(super) fn find(found: &mut Findings) {
    let topology = found.topology;
    let routers = topology.routers();
    let Some(subnets) = (routers.len() != 0).then(|| Subnets::of(topology)) else { return };
    let sides: Vec<_> = routers.map(|router| (router, subnets.joined_by(topology, router))).collect();
    for (router, own) in &sides {
        let places: [End; 1] = [whole(*router)];
        let name = found.names.node(*router).to_owned();
        let Some(&first) = own.first() else {
            let message = format!(
                "{name} has no cable to a second subnet; a scan shows only the one that it was made in"
            );
            found.add(Severity::Note, Kind::IdleRouter, 0, &places, message);
            continue;
        };
        // Spreads from one of its subnets over the other routers.
        let (mut reached, mut others) =
            (vec![first], Vec::from_iter(sides.iter().filter(|it| it.0 != *router)));
        while let Some(next) =
            others.iter().position(|(_, joined)| joined.iter().any(|it| reached.contains(it)))
        {
            reached.extend(&others.swap_remove(next).1);
            reached.sort_unstable();
            reached.dedup();
        }
        if let Some(parted) = own.iter().find(|subnet| !reached.contains(subnet)) {
            let message = format!("losing {name} would part subnet {first} from subnet {parted}");
            found.add(Severity::Note, Kind::SinglePointOfFailure, 0, &places, message);
        }
    }
}
