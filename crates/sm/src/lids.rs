//! Gives each end port its LIDs, keeping those that it has or had wherever they are sound.

use std::collections::HashMap;

use softib_wire::{Guid, Lid, PortState};

use crate::survey::Survey;
use crate::{Config, Error};

/// A base LID and an LMC.
pub(crate) type Address = (Lid, u8);

/// The last address of every port that the manager has addressed, present or not.
#[derive(Default)]
pub(crate) struct LidBook(HashMap<Guid, Address>);

struct Applicant {
    /// The port's position in the survey's end ports.
    index: usize,
    found: Option<Address>,
    remembered: Option<Address>,
    /// The LMC of a new address.
    lmc: u8,
}

/// Whether each LID, from 0 on, is taken.
#[derive(Clone)]
struct Space(Vec<bool>);

impl LidBook {
    /// The address of each end port, in the survey's order. With no LMC configured, a port keeps its
    /// own. The LIDs of ports that have left are given out last.
    pub fn assign(&mut self, survey: &Survey, config: &Config) -> Result<Vec<Address>, Error> {
        let capacities = survey.switches().map(|end| survey.switch(end.node).info.linear_fdb_cap);
        let limit = capacities.map(|cap| Lid(cap.saturating_sub(1))).fold(Lid::MAX_UNICAST, Lid::min);
        let mut space = Space(vec![false; usize::from(limit.0) + 1]);
        let mut addresses = vec![(Lid(0), 0); survey.end_ports.len()];
        let mut waiting = self.applicants(survey, config);

        let choices: [fn(&Applicant) -> Option<Address>; 3] = [
            |port| port.remembered.filter(|_| port.found.is_none() || port.found == port.remembered),
            |port| port.found,
            |port| port.remembered,
        ];
        for choice in choices {
            waiting.retain(|port| {
                let granted = choice(port).filter(|&address| space.take(address));
                granted.map(|address| addresses[port.index] = address).is_none()
            });
        }

        let mut unreserved = space.clone();
        self.0.values().for_each(|&address| unreserved.fill(address));
        // Wide blocks go first, so that single LIDs do not break them up.
        waiting.sort_by_key(|port| (!port.lmc, survey.end_ports[port.index].guid));
        let mut cursors = [[0; 2]; Lid::MAX_LMC as usize + 1];
        for Applicant { index, lmc, .. } in waiting {
            let [first, second] = &mut cursors[usize::from(lmc)];
            let address = unreserved.next_free(first, lmc).or_else(|| space.next_free(second, lmc));
            let out_of_lids = || Error::OutOfLids { place: survey.name(survey.end_ports[index].end), limit };
            addresses[index] = address.ok_or_else(out_of_lids)?;
            unreserved.fill(addresses[index]);
            space.fill(addresses[index]);
        }

        // An absent port whose LID went to another has lost it, which also bounds the size of this map.
        self.0.retain(|_, &mut address| space.take(address));
        self.0.extend(survey.end_ports.iter().map(|port| port.guid).zip(addresses.iter().copied()));
        Ok(addresses)
    }

    /// The ports in order of their claim to a LID. Of two ports that have one LID, the one that is in use keeps it, and
    /// then the lower GUID.
    fn applicants(&self, survey: &Survey, config: &Config) -> Vec<Applicant> {
        let ignores_found = config.reassign_lids && self.0.is_empty();
        let applicant = |index: usize| {
            let (end, guid) = (survey.end_ports[index].end, survey.end_ports[index].guid);
            let port = survey.port(end);
            let usual = config.lmc.or(survey.usual.lmc).filter(|_| end.port != 0);
            let lmc = usual.unwrap_or(0).min(Lid::MAX_LMC);
            // A port that was reset may come back with a LID, but not with the subnet's LMC.
            let keeps_lmc = config.lmc.is_none() && (survey.is_configured(end) || lmc == 0);
            let found = (port.info.lid, if keeps_lmc { port.info.lmc } else { lmc });
            let found = Some(found).filter(|&(lid, lmc)| !ignores_found && lid.block(lmc).is_some());
            let order = (lmc, !port.is_in(PortState::Active), guid);
            (order, Applicant { index, found, remembered: self.0.get(&guid).copied(), lmc })
        };
        let mut applicants: Vec<_> = (0..survey.end_ports.len()).map(applicant).collect();
        applicants.sort_unstable_by_key(|&(order, _)| order);
        applicants.into_iter().map(|(_, applicant)| applicant).collect()
    }
}

impl Space {
    fn block(&mut self, (lid, lmc): Address) -> Option<&mut [bool]> {
        lid.block(lmc).and_then(|lids| self.0.get_mut(lids.start.into()..lids.end.into()))
    }

    fn fill(&mut self, address: Address) {
        self.block(address).unwrap_or_default().fill(true);
    }

    /// Takes an address if it is valid and wholly free.
    fn take(&mut self, address: Address) -> bool {
        self.block(address).filter(|block| !block.contains(&true)).map(|block| block.fill(true)).is_some()
    }

    /// Takes the lowest free address after `cursor`, and advances the cursor to it.
    fn next_free(&mut self, cursor: &mut usize, lmc: u8) -> Option<Address> {
        while *cursor + (1 << lmc) < self.0.len() {
            *cursor += 1 << lmc;
            let address = (Lid(*cursor as u16), lmc);
            if self.take(address) {
                return Some(address);
            }
        }
        None
    }
}
