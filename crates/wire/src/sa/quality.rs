//! MTUs, rates and packet lifetimes as records spell them, and the selectors that ask for them.

use std::ops::RangeInclusive;

use crate::layout::field;
use crate::{Mtu, Rate};

/// How an answer's value must compare with the request's. Answers always say `Exactly`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    GreaterThan,
    LessThan,
    Exactly,
    Best,
}

field!(
    Selector,
    |bits| [Selector::GreaterThan, Selector::LessThan, Selector::Exactly, Selector::Best][bits as usize & 3],
    |value| value as u8
);

const FIRST_RATE_CODE: u8 = 2;
/// Rates in Mb/s, by code. Codes were added with each generation, so they are not in order.
const RATES: [u32; 23] = [
    2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000, 14_000, 56_000, 112_000, 168_000,
    25_000, 100_000, 200_000, 300_000, 28_000, 50_000, 400_000, 600_000, 800_000, 1_200_000,
];

/// The code of a link's rate, or of the highest below it that has one.
pub fn rate_code(rate: Rate) -> u8 {
    let within = (FIRST_RATE_CODE..).zip(RATES).filter(|&(_, mbps)| mbps <= rate.nominal_mbps());
    within.max_by_key(|&(_, mbps)| mbps).map_or(FIRST_RATE_CODE, |(code, _)| code)
}

/// What a six-bit code measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Mtu,
    Rate,
    /// 4.096 us times two to the power of the code.
    Lifetime,
}

impl Scale {
    pub fn codes(self) -> RangeInclusive<u8> {
        match self {
            Self::Mtu => Mtu::B256 as u8..=Mtu::B4096 as u8,
            Self::Rate => FIRST_RATE_CODE..=FIRST_RATE_CODE + RATES.len() as u8 - 1,
            Self::Lifetime => 0..=63,
        }
    }

    /// A number by which codes compare: bytes, Mb/s or the exponent. `None` for an invalid code.
    pub fn magnitude(self, code: u8) -> Option<u32> {
        match self {
            Self::Mtu => Mtu::from_code(code).map(Mtu::bytes),
            Self::Rate => RATES.get(usize::from(code.checked_sub(FIRST_RATE_CODE)?)).copied(),
            Self::Lifetime => self.codes().contains(&code).then_some(code.into()),
        }
    }
}
