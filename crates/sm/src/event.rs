//! What the manager tells its driver, in words for an operator.

use std::fmt;

use softib_route::Engine;
use softib_topo::count;
use softib_wire::{Guid, Lid};

use crate::{Change, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The subnet is up. Sent after a master's first sweep, and each later one that changed something.
    SubnetUp(Outcome),
    /// This manager leaves the subnet to the one on the port with this GUID, and watches it.
    Standby {
        guid: Guid,
        lid: Lid,
        priority: u8,
        place: String,
    },
    /// The ports name a master that does not answer. This manager polls it before it takes over.
    SilentMaster {
        place: String,
    },
    Master,
    /// The master told this manager to stop taking part in elections.
    Disabled,
    /// A dry run ended. The manager does nothing more.
    DryRun(DryRun),
    /// Something is wrong with one node or port. The rest of the subnet comes up.
    Problem(Error),
    /// A sweep was given up. A trap or the sweep interval starts another.
    Failed(Error),
}

/// A subnet that is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The engine that made the tables, or [`Engine::Auto`] if they were given, or are another manager's.
    pub engine: Engine,
    pub switches: usize,
    pub adapters: usize,
    pub links: usize,
    pub sm_lid: Lid,
    pub top_lid: Lid,
    /// The requests that the sweep sent, retries included.
    pub mads: u64,
    pub retries: u64,
}

/// What a sweep would have done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DryRun {
    pub outcome: Outcome,
    pub changes: Vec<Change>,
    /// The Sets that it would send, some of which may change nothing.
    pub sets: Sets,
    /// The ports that would get a LID other than the one they have.
    pub new_lids: usize,
    /// The port of a running manager that is the master, or would be.
    pub master: Option<Guid>,
    /// Whether that manager would hand over, since this one's priority is higher.
    pub is_heir: bool,
}

/// How many Sets there are of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sets {
    /// PortInfo and SwitchInfo.
    pub settings: u64,
    /// Blocks of unicast and multicast forwarding tables.
    pub forwarding: u64,
    pub pkeys: u64,
    /// SL-to-VL and VL arbitration tables.
    pub lanes: u64,
}

impl Sets {
    pub fn total(&self) -> u64 {
        self.settings + self.forwarding + self.pkeys + self.lanes
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Event::SubnetUp(outcome) => write!(f, "subnet up: {outcome}, in {} MADs", outcome.mads),
            Event::Standby { guid, lid, priority, place } => write!(
                f,
                "standing by for the subnet manager on {place}, with port GUID {guid}, LID {lid} and \
                 priority {priority}"
            ),
            Event::SilentMaster { place } => {
                write!(f, "the master on {place} does not answer; standing by in case it has only paused")
            }
            Event::Master => f.write_str("this subnet manager is the master"),
            Event::Disabled => f.write_str("the master has disabled this subnet manager"),
            Event::DryRun(dry_run) => dry_run.fmt(f),
            Event::Problem(error) => error.fmt(f),
            Event::Failed(error) => write!(f, "the sweep was given up: {error}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, switches, adapters, links, top_lid, .. } = self;
        write!(f, "{switches} switches, {adapters} adapters and {links} links, ")?;
        match engine {
            Engine::Auto => write!(f, "LIDs up to {top_lid}, with the routes that were there or were given"),
            _ => write!(f, "LIDs up to {top_lid}, routed by {engine}"),
        }
    }
}

impl fmt::Display for DryRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.changes.iter().try_for_each(|change| writeln!(f, "{change}"))?;
        write!(f, "dry run: {}; as master it would ", self.outcome)?;
        let (places, new_lids) = (count(self.changes.len(), "port"), count(self.new_lids, "port"));
        match self.changes.is_empty() {
            true => f.write_str("change nothing")?,
            false => write!(f, "change {places}, and would give {new_lids} a new LID")?,
        }
        let outcome = if self.is_heir { "and it would take over from" } else { "but it would defer to" };
        self.master.map_or(Ok(()), |guid| write!(f, ", {outcome} the manager on port {guid}"))
    }
}
