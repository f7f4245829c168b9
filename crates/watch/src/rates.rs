//! The rate that a link has, and the one that it should have.
//!
//! What both ends support is no guide alone: a fabric may be cabled for less, and ibsim's ports claim everything.
//! So a link should do as well as most links whose ends support the same, and as well as it has done before.

use std::collections::HashMap;

use softib_topo::End;
use softib_wire::{Rate, Speed};

use crate::model::Model;

impl Model {
    pub fn rate(&self, end: End) -> Option<Rate> {
        let rate = self[end].info.as_ref()?.rate(self[self.end_port(end)].info.as_ref()?)?;
        let is_fdr10 = rate.speed == Speed::Qdr && self[end].is_fdr10 == Some(true);
        self[end].has_link().then_some(if is_fdr10 { Rate { speed: Speed::Fdr10, ..rate } } else { rate })
    }

    pub fn expected_rate(&self, end: End) -> Option<Rate> {
        fastest([self[end].expected_rate, Some(self.rate(end)?)])
    }

    /// Raises each link's expected rate to its own and to the usual rate of similar links. Call it after each sweep.
    pub fn raise_expectations(&mut self) {
        let links =
            self.cabled_ends().filter_map(|end| Some((end, self.supported_rate(end)?, self.rate(end)?)));
        let (links, mut counts): (Vec<_>, HashMap<_, HashMap<_, usize>>) = (links.collect(), HashMap::new());
        for &(_, supported, rate) in &links {
            *counts.entry(supported).or_default().entry(rate).or_default() += 1;
        }
        let usual = counts.into_iter().map(|(supported, counts)| {
            let most = counts.values().copied().max().unwrap_or(0);
            let commonest = counts.iter().map(|(&rate, &count)| (count == most).then_some(rate));
            // Two ends are one link. With no similar link to compare it with, it should run at the rate it supports.
            (
                supported,
                if counts.values().sum::<usize>() <= 2 { Some(supported) } else { fastest(commonest) },
            )
        });
        let usual: HashMap<_, _> = usual.collect();
        for (end, supported, rate) in links {
            self[end].expected_rate = fastest([self[end].expected_rate, usual[&supported], Some(rate)]);
        }
    }

    /// The best rate that both ends support. PortInfo does not show support for FDR10, so the current speed counts too.
    fn supported_rate(&self, end: End) -> Option<Rate> {
        let best = |end: End| self[end].info.as_ref()?.best_rate(self[self.end_port(end)].info.as_ref()?);
        let (near, far) = (best(end)?, best(self[end].peer?)?);
        Some(Rate {
            width: near.width.min(far.width),
            speed: near.speed.min(far.speed).max(self.rate(end)?.speed),
        })
    }
}

/// The fastest of the rates. In a tie, the later one wins.
fn fastest(rates: impl IntoIterator<Item = Option<Rate>>) -> Option<Rate> {
    rates.into_iter().flatten().max_by(|a, b| a.data_gbps().total_cmp(&b.data_gbps()))
}
