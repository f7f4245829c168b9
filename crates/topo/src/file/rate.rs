//! What a line says of a link's rate: `4xHDR`, or ibsim's `w=`, `s=` and `e=` masks.

use softib_wire::{Rate, Speed, Width};

/// The rate at which ibsim runs a link that states none.
const DEFAULT: Rate = Rate { width: Width::X4, speed: Speed::Sdr };

/// A width and a speed, either of which may be unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct StatedRate {
    width: Option<Width>,
    speed: Option<Speed>,
}

impl From<Rate> for StatedRate {
    fn from(rate: Rate) -> Self {
        Self::new(Some(rate.width), Some(rate.speed))
    }
}

impl StatedRate {
    pub const NONE: Self = Self { width: None, speed: None };

    pub fn new(width: Option<Width>, speed: Option<Speed>) -> Self {
        Self { width, speed }
    }

    /// Whether a word has the shape of a rate. ibnetdiscover prints `??` and `???` for a width and a
    /// speed that are newer than it is.
    pub fn is_meant_by(word: &str) -> bool {
        let after_lanes = word.trim_start_matches(|c: char| c.is_ascii_digit());
        word.starts_with("??") || (after_lanes.len() < word.len() && after_lanes.starts_with(['x', 'X']))
    }

    pub fn parse(word: &str) -> Option<Self> {
        let (width, speed) = match word.strip_prefix("??") {
            Some(speed) => (None, speed),
            None => {
                let (lanes, speed) = word.split_once(['x', 'X'])?;
                (Some(Width::from_lanes(lanes.parse().ok()?)?), speed)
            }
        };
        let speed = if matches!(speed, "" | "???") { None } else { Some(Speed::from_name(speed)?) };
        Some(Self { width, speed })
    }

    pub fn is_complete(self) -> bool {
        self.width.is_some() && self.speed.is_some()
    }

    pub fn has_width(self) -> bool {
        self.width.is_some()
    }

    /// This rate, with what it lacks taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self { width: self.width.or(other.width), speed: self.speed.or(other.speed) }
    }

    /// The lower width and the lower speed of a link's two ends.
    pub fn slower(self, other: Self) -> Self {
        let (a, b) = (self.or(other), other.or(self));
        Self { width: a.width.min(b.width), speed: a.speed.min(b.speed) }
    }

    pub fn or_default(self) -> Rate {
        Rate { width: self.width.unwrap_or(DEFAULT.width), speed: self.speed.unwrap_or(DEFAULT.speed) }
    }
}

/// PortInfo's masks of enabled widths, speeds and extended speeds. Zero means not given.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Masks {
    pub width: u8,
    pub speed: u8,
    pub extended: u8,
}

impl Masks {
    /// ibsim documents `w=4` as four lanes, but as a mask it is 8x. The documented meaning is taken.
    pub const AMBIGUOUS_WIDTH: u8 = 4;

    /// Sets the mask that an option's name stands for. Other names are ignored, as ibsim does.
    pub fn set(&mut self, name: &str, value: Option<u64>) -> Result<(), &'static str> {
        let is = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        let (mask, range, expected) = if is(&["w", "width"]) {
            (&mut self.width, 1..=31, "a width mask from 1 to 31")
        } else if is(&["s", "speed"]) {
            (&mut self.speed, 0..=7, "a speed mask from 0 to 7")
        } else if is(&["e", "extspeed"]) {
            (&mut self.extended, 0..=63, "an extended speed mask from 0 to 63")
        } else {
            return Ok(());
        };
        *mask = value.filter(|value| range.contains(value)).ok_or(expected)? as u8;
        Ok(())
    }

    /// The widest and fastest rate that the masks allow.
    pub fn best(self) -> StatedRate {
        use Speed::*;
        let width = match self.width {
            Self::AMBIGUOUS_WIDTH => Some(Width::X4),
            mask => Width::ALL.into_iter().rev().find(|width| mask & width.bit() != 0),
        };
        let highest = |mask: u8, speeds: &[Speed]| Some(speeds[mask.checked_ilog2()? as usize]);
        // XDR is bit 5 to ibnetdiscover, and the next free bit in a mask written by hand.
        let extended = highest(self.extended, &[Fdr, Edr, Hdr, Ndr, Xdr, Xdr]);
        StatedRate { width, speed: extended.or(highest(self.speed, &[Sdr, Ddr, Qdr])) }
    }
}
