//! The one thing to do about each kind of fault.

use super::Kind;

impl Kind {
    /// `None` where the message itself says what to do, or only the operator can know.
    pub(super) fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::DuplicateLid | Self::NoLid | Self::InactiveLink => {
                "read the subnet manager's log for these ports"
            }
            Self::CreditLoop => "route with an engine that avoids credit loops, as `softib route` does",
            Self::MissingLeaf => "see whether that leaf has power",
            Self::PortErrors | Self::BitErrors | Self::NarrowLink | Self::SlowLink => "reseat the cable",
            Self::RateMismatch => "scan again, since the link may have been training",
            Self::HotChip => "clear the airflow to that node",
            Self::RailOutOfLine => "move the cable to the leaf of its rail",
            Self::UnevenUplinks => "find the links that are down with `iblinkinfo --down`",
            Self::SinglePointOfFailure => "add a second path",
            Self::UnevenLoad => "have the subnet manager route afresh",
            Self::IbdiagnetError => "read that check's section of ibdiagnet's log",
            _ => return None,
        })
    }
}
