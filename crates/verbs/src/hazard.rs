//! Things that a program does which can go wrong on an adapter, even if they did not this time.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hazard {
    /// A source was changed, freed or deregistered before the adapter had read it.
    ChangedSource,
    /// A request depends on an earlier read or atomic, and has no fence.
    Unfenced,
    /// A QP was destroyed with signalled requests not yet sent.
    UnsentRequests,
    /// A key was used after its memory was unmapped, remapped or dropped.
    StaleKey,
    /// More reads and atomics were in flight than the peer allows.
    TooManyReads,
}

impl Hazard {
    pub const ALL: [Self; 5] =
        [Self::ChangedSource, Self::Unfenced, Self::UnsentRequests, Self::StaleKey, Self::TooManyReads];

    /// As the log and `--allow` spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ChangedSource => "changed-source",
            Self::Unfenced => "unfenced",
            Self::UnsentRequests => "unsent-requests",
            Self::StaleKey => "stale-key",
            Self::TooManyReads => "too-many-reads",
        }
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the kinds of hazard are {}", Hazard::ALL.map(Hazard::name).join(", "))]
pub struct UnknownHazard;

impl FromStr for Hazard {
    type Err = UnknownHazard;

    fn from_str(name: &str) -> Result<Self, UnknownHazard> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name)).ok_or(UnknownHazard)
    }
}

/// A return address in a program, in a form that another process can look up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodePlace {
    /// The path of the executable or library.
    pub module: String,
    /// The offset in that file, which is not the address that it was linked at.
    pub offset: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_parses_and_another_word_gets_the_list() {
        assert_eq!(Hazard::ALL.map(|kind| kind.name().parse::<Hazard>().unwrap()), Hazard::ALL);
        let error = "fence".parse::<Hazard>().unwrap_err().to_string();
        assert!(Hazard::ALL.iter().all(|kind| error.contains(kind.name())), "{error}");
    }
}
