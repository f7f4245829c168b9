//! What a link is: its speed, width, MTU and states.

use std::fmt;

/// The signalling speed of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

impl Speed {
    pub const ALL: [Speed; 9] = {
        use Speed::*;
        [Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr, Xdr]
    };

    pub fn name(self) -> &'static str {
        ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"][self as usize]
    }

    /// Reads a speed's name in any letter case.
    pub fn from_name(name: &str) -> Option<Speed> {
        Self::ALL.into_iter().find(|speed| speed.name().eq_ignore_ascii_case(name))
    }

    /// A lane's rate as Linux and the diagnostics quote it, in Mb/s.
    pub fn nominal_mbps(self) -> u32 {
        [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000][self as usize]
    }

    /// What a lane carries once its encoding and error correction are taken off, in Gb/s.
    pub fn data_gbps(self) -> f64 {
        [2.0, 4.0, 8.0, 10.0, 14.0625 * 64.0 / 66.0, 25.0, 50.0, 100.0, 200.0][self as usize]
    }
}

/// The number of lanes in a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Width {
    X1,
    X2,
    X4,
    X8,
    X12,
}

impl Width {
    pub const ALL: [Width; 5] = [Width::X1, Width::X2, Width::X4, Width::X8, Width::X12];

    pub fn lanes(self) -> u8 {
        [1, 2, 4, 8, 12][self as usize]
    }

    pub fn from_lanes(lanes: u8) -> Option<Width> {
        Self::ALL.into_iter().find(|width| width.lanes() == lanes)
    }

    /// This width's bit in PortInfo's link width fields, which verbs report too.
    pub fn bit(self) -> u8 {
        [1, 16, 2, 4, 8][self as usize]
    }
}

/// A link's width and speed. Prints as `4xEDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate {
    pub width: Width,
    pub speed: Speed,
}

impl Rate {
    pub fn nominal_mbps(self) -> u32 {
        u32::from(self.width.lanes()) * self.speed.nominal_mbps()
    }

    pub fn data_gbps(self) -> f64 {
        f64::from(self.width.lanes()) * self.speed.data_gbps()
    }

    /// Reads `2xHDR`, `HDR100`, or a speed alone, which has four lanes. Letter case and spaces do not matter.
    pub fn from_name(name: &str) -> Option<Rate> {
        let name = name.split_whitespace().collect::<String>().to_ascii_lowercase();
        let (lanes, speed) = match name.as_str() {
            "hdr100" => ("2", "hdr"),
            "ndr200" => ("2", "ndr"),
            name if Speed::from_name(name).is_some() => ("4", name),
            name => name.split_once('x')?,
        };
        Some(Rate { width: Width::from_lanes(lanes.parse().ok()?)?, speed: Speed::from_name(speed)? })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width.lanes(), self.speed.name())
    }
}

/// The largest payload of one packet. The discriminants are the architecture's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mtu {
    B256 = 1,
    B512,
    B1024,
    B2048,
    B4096,
}

impl Mtu {
    pub fn from_code(code: u8) -> Option<Mtu> {
        use Mtu::*;
        [B256, B512, B1024, B2048, B4096].into_iter().find(|mtu| *mtu as u8 == code)
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        128 << self as u32
    }
}

/// A port's logical state. The discriminants are the architecture's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PortState {
    Down = 1,
    Init,
    Armed,
    Active,
}

/// A port's physical state. The discriminants are the architecture's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PhysicalState {
    Polling = 2,
    Disabled = 3,
    LinkUp = 5,
}

impl PortState {
    pub fn from_code(code: u8) -> Option<PortState> {
        use PortState::*;
        [Down, Init, Armed, Active].into_iter().find(|state| *state as u8 == code)
    }
}

impl PhysicalState {
    pub fn from_code(code: u8) -> Option<PhysicalState> {
        use PhysicalState::*;
        [Polling, Disabled, LinkUp].into_iter().find(|state| *state as u8 == code)
    }
}
