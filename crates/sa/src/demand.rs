//! What a request asks of an MTU, a rate and a packet lifetime (IBA 15.2.5.16).

use softib_wire::mad::Status;
use softib_wire::sa::{McMemberRecord, PathRecord, Scale, Selector, status};

use crate::request::Query;

#[derive(Clone, Copy)]
pub(crate) struct Demand {
    scale: Scale,
    pub selector: Selector,
    pub code: u8,
}

impl Demand {
    /// A selector and its value count only if both are given.
    fn new(scale: Scale, given: Option<(Selector, u8)>) -> Result<Self, Status> {
        match given {
            None | Some((Selector::Best, _)) => Ok(Self { scale, selector: Selector::Best, code: 0 }),
            Some((selector, code)) if scale.magnitude(code).is_some() => Ok(Self { scale, selector, code }),
            Some(_) => Err(status::REQUEST_INVALID),
        }
    }

    pub fn accepts(self, code: u8) -> bool {
        let order = self.scale.magnitude(code).cmp(&self.scale.magnitude(self.code));
        match self.selector {
            Selector::GreaterThan => order.is_gt(),
            Selector::LessThan => order.is_lt(),
            Selector::Exactly => order.is_eq(),
            Selector::Best => true,
        }
    }

    /// The highest acceptable value that does not exceed what is available.
    pub fn choose(self, available: u8) -> Option<u8> {
        if self.accepts(available) {
            return Some(available);
        }
        let magnitude = |code: &u8| self.scale.magnitude(*code);
        let lower = self.scale.codes().filter(|code| magnitude(code) < magnitude(&available));
        lower.filter(|&code| self.accepts(code)).max_by_key(magnitude)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Demands {
    pub mtu: Demand,
    pub rate: Demand,
    pub lifetime: Demand,
}

/// PathRecord and McMemberRecord name these components alike.
macro_rules! demands_of {
    ($name:ident, $record:ty) => {
        pub fn $name(query: &Query<$record>) -> Result<Self, Status> {
            let asked = &query.record;
            let mtu = query.given(<$record>::MTU, (asked.mtu_selector, asked.mtu));
            let rate = query.given(<$record>::RATE, (asked.rate_selector, asked.rate));
            let lifetime = query.given(<$record>::LIFETIME, (asked.lifetime_selector, asked.lifetime));
            Ok(Self {
                mtu: Demand::new(Scale::Mtu, mtu)?,
                rate: Demand::new(Scale::Rate, rate)?,
                lifetime: Demand::new(Scale::Lifetime, lifetime)?,
            })
        }
    };
}

impl Demands {
    demands_of!(of_path, PathRecord);
    demands_of!(of_group, McMemberRecord);

    pub fn accept(&self, group: &McMemberRecord) -> bool {
        self.mtu.accepts(group.mtu) && self.rate.accepts(group.rate) && self.lifetime.accepts(group.lifetime)
    }
}
