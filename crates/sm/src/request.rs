//! The things that the manager asks of agents, kept small until they are sent.

use softib_topo::End;
use softib_wire::PortState;
use softib_wire::mad::Method;
use softib_wire::smp::{Smp, attribute};

/// A task, and the port that it concerns. A task for a whole switch names its port 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub end: End,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    /// Finds the manager's own node. Its request names no real port yet.
    Identify,
    /// Finds the node at the other end of the port's cable.
    Probe,
    GetDescription,
    GetSwitchInfo,
    GetPortInfo,
    GetFdr10,
    SetPortInfo,
    SetTableBlock(u16),
    SetTableTop,
    SetPkeyBlock(u16),
    SetState(PortState),
    /// Sees whether a port that refused a state has it already, from a Set whose response was lost.
    CheckState(PortState),
}

impl Request {
    /// The SMP, without its route, data or transaction.
    pub fn smp(self) -> Smp {
        let port = self.end.port.into();
        let (method, attribute, modifier) = match self.task {
            Task::Identify | Task::Probe => (Method::GET, attribute::NODE_INFO, 0),
            Task::GetDescription => (Method::GET, attribute::NODE_DESCRIPTION, 0),
            Task::GetSwitchInfo => (Method::GET, attribute::SWITCH_INFO, 0),
            Task::GetPortInfo | Task::CheckState(_) => (Method::GET, attribute::PORT_INFO, port),
            Task::GetFdr10 => (Method::GET, attribute::MLNX_EXT_PORT_INFO, port),
            Task::SetPortInfo | Task::SetState(_) => (Method::SET, attribute::PORT_INFO, port),
            Task::SetTableBlock(block) => (Method::SET, attribute::LINEAR_FORWARDING_TABLE, block.into()),
            Task::SetTableTop => (Method::SET, attribute::SWITCH_INFO, 0),
            Task::SetPkeyBlock(block) => (Method::SET, attribute::PKEY_TABLE, block.into()),
        };
        Smp::request(method, attribute, modifier)
    }
}

impl Task {
    /// Completes "a request to ...".
    pub fn purpose(self) -> &'static str {
        match self {
            Task::Identify | Task::Probe => "identify itself",
            Task::GetDescription => "give its NodeDescription",
            Task::GetSwitchInfo => "give its SwitchInfo",
            Task::GetPortInfo | Task::GetFdr10 => "give its PortInfo",
            Task::SetPortInfo => "take its addresses and link settings",
            Task::SetTableBlock(_) | Task::SetTableTop => "load its forwarding table",
            Task::SetPkeyBlock(_) => "load its P_Key table",
            Task::SetState(PortState::Armed) | Task::CheckState(PortState::Armed) => "become Armed",
            Task::SetState(_) | Task::CheckState(_) => "become Active",
        }
    }
}
