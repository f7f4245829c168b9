//! One line of the log. The log's file holds it as JSON, and people read it as columns.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use softib_verbs::Hazard;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Seconds since the fabric started.
    pub time: f64,
    pub level: Level,
    /// A kind of hazard, or the part of softib that the line is about.
    pub kind: String,
    pub host: Option<String>,
    /// It has no control characters, whatever users' text went into it.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Event,
    Failure,
    /// The program did something that can go wrong on an adapter.
    Hazard,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Event, Self::Failure, Self::Hazard];

    pub fn name(self) -> &'static str {
        match self {
            Self::Event => "event",
            Self::Failure => "failure",
            Self::Hazard => "hazard",
        }
    }
}

/// What a line is about.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// The daemon itself, and its files.
    Fabric,
    Manager,
    Fault,
    /// The opening or closing of a verbs device.
    Device,
    Verbs,
    Connection,
    Mad,
    /// A host's files, addresses and interfaces.
    Host,
    /// softib has hidden a program's race.
    Grace,
    Hazard(Hazard),
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Fabric => "fabric",
            Self::Manager => "manager",
            Self::Fault => "fault",
            Self::Device => "device",
            Self::Verbs => "verbs",
            Self::Connection => "connection",
            Self::Mad => "mad",
            Self::Host => "host",
            Self::Grace => "grace",
            Self::Hazard(hazard) => hazard.name(),
        }
    }
}

impl Entry {
    pub(super) fn new(age: Duration, level: Level, kind: Kind, host: Option<&str>, text: &str) -> Self {
        Self {
            time: age.as_millis() as f64 / 1000.0,
            level,
            kind: kind.name().to_owned(),
            host: host.map(str::to_owned),
            message: one_line(text),
        }
    }

    /// `None` if the line is not whole.
    pub fn from_json(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    pub fn json_line(&self) -> String {
        serde_json::to_string(self).expect("an entry has only numbers and strings") + "\n"
    }

    pub fn text_line(&self) -> String {
        format!("{:10.3} {:7} {}\n", self.time, self.level, self.message)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Replaces whatever could end a line or command a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}
