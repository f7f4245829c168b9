//! Where each VL's rings are cut, and which VL suits each target.
//!
//! A cut costs a target nothing if it is at the target's place or opposite it. So more VLs, cut at
//! other places, leave fewer routes going the long way round.

use super::shape::{Dimension, Kind};

/// The most switches that are tried as the cuts of a new VL.
const CANDIDATES: usize = 256;

/// By dimension: the place that no route passes through, if the dimension is a ring.
pub(super) type Cuts = Vec<usize>;

/// The cuts of up to `vls` VLs, and by switch, its VL. The first is cut at place 0 throughout.
pub(super) fn choose(dimensions: &[Dimension], switches: usize, vls: u8) -> (Vec<Cuts>, Vec<u8>) {
    let detours = |cuts: &Cuts| -> Vec<u64> {
        let of_switch =
            |at| dimensions.iter().zip(cuts).map(|(it, &cut)| detour(it, cut, it.places[at])).sum();
        (0..switches).map(of_switch).collect()
    };
    let mut lanes = vec![vec![0; dimensions.len()]];
    let (mut least, mut lane_of) = (detours(&lanes[0]), vec![0; switches]);
    for lane in 1..vls {
        let candidates = (0..switches).step_by(switches.div_ceil(CANDIDATES));
        let candidates = candidates.map(|at| dimensions.iter().map(|it| it.places[at]).collect::<Cuts>());
        let saving = |cuts: &Cuts| {
            detours(cuts).iter().zip(&least).map(|(new, old)| old.saturating_sub(*new)).sum::<u64>()
        };
        let Some((1.., cuts)) = candidates.map(|cuts| (saving(&cuts), cuts)).max() else { break };
        for (at, new) in detours(&cuts).into_iter().enumerate() {
            if new < least[at] {
                (least[at], lane_of[at]) = (new, lane);
            }
        }
        lanes.push(cuts);
    }
    (lanes, lane_of)
}

/// The extra hops that a cut adds to the routes from all places of a ring to `target`.
fn detour(dimension: &Dimension, cut: usize, target: usize) -> u64 {
    let apart = cut.abs_diff(target).min(dimension.size - cut.abs_diff(target));
    // The places beyond the cut whose short way is through it. Each further place's detour is two hops shorter.
    let beyond = ((dimension.size - 1) / 2).saturating_sub(apart);
    let extra = beyond * (dimension.size - 2 * apart).saturating_sub(beyond + 1);
    if dimension.kind == Kind::Ring && apart > 0 { extra as u64 } else { 0 }
}
