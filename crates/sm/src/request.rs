//! The things that the manager asks of agents, kept small until they are sent.

use softib_topo::{End, NodeId};
use softib_wire::PortState;
use softib_wire::mad::{AttributeId, Method};
use softib_wire::smp::{MulticastForwardingBlock, SlToVlTable, VlArbitrationBlock, attribute, sm_control};

use crate::exchange::Asked;

/// A task, and the port that it concerns. A task for a whole switch names its port 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub end: End,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    /// Finds the manager's own node.
    Identify,
    /// Finds the node at the other end of the port's cable.
    Probe,
    /// Gets the description of a node that is left out for repeating another's GUID.
    NameDuplicate,
    GetDescription,
    GetSwitchInfo,
    GetPortInfo,
    GetFdr10,
    /// Gets another manager's SMInfo. One that has just been given up for dead gets at most two attempts.
    GetSmInfo {
        is_presumed_dead: bool,
    },
    GetPkeys(u16),
    GetRoutes(u16),
    /// Gets the SL-to-VL table. On a switch, that of the packets that come from one port.
    GetSlToVl {
        input: u8,
    },
    GetArbitration(u8),
    /// Sees whether a port is still as it was read.
    RecheckPort,
    /// Sees whether a switch's links are still as they were read.
    RecheckSwitch,
    /// Sees whether a port that refused a state has it already, from a Set whose response was lost.
    CheckState(PortState),
    SetPort {
        state: Option<PortState>,
        reregister: bool,
    },
    /// Sets SwitchInfo, which also clears PortStateChange.
    SetSwitchInfo,
    SetRoutes(u16),
    SetPkeys(u16),
    /// Sets an SL-to-VL table. With no input port, sets the tables of all inputs.
    SetSlToVl {
        input: Option<u8>,
    },
    SetArbitration(u8),
    SetMulticast {
        block: u16,
        position: u8,
    },
    SetMulticastTop,
    /// Asks the manager that a standby watches for its SMInfo.
    Poll,
    /// Makes the watched manager the master.
    HandOver,
    Acknowledge,
}

impl Request {
    /// A request for a task that names no port of a survey.
    pub fn placeless(task: Task) -> Self {
        Self { end: End { node: NodeId(0), port: 0 }, task }
    }

    /// The SMP's method, attribute and modifier.
    pub fn header(self) -> (Method, AttributeId, u32) {
        use attribute::*;
        let (get, set, port) = (Method::GET, Method::SET, self.end.port);
        let pkey_block = |block: u16| u32::from(port) << 16 | u32::from(block);
        let arbitration_block = |block: u8| VlArbitrationBlock::modifier(block.into(), port);
        match self.task {
            Task::Identify | Task::Probe => (get, NODE_INFO, 0),
            Task::NameDuplicate | Task::GetDescription => (get, NODE_DESCRIPTION, 0),
            Task::GetSwitchInfo | Task::RecheckSwitch => (get, SWITCH_INFO, 0),
            Task::GetPortInfo | Task::RecheckPort | Task::CheckState(_) => (get, PORT_INFO, port.into()),
            Task::GetFdr10 => (get, MLNX_EXT_PORT_INFO, port.into()),
            Task::GetSmInfo { .. } | Task::Poll => (get, SM_INFO, 0),
            // An adapter ignores the port's number, here and in the SL-to-VL and arbitration tables.
            Task::GetPkeys(block) => (get, PKEY_TABLE, pkey_block(block)),
            Task::GetSlToVl { input } => (get, SL_TO_VL_TABLE, SlToVlTable::modifier(input, port)),
            Task::GetArbitration(block) => (get, VL_ARBITRATION_TABLE, arbitration_block(block)),
            Task::GetRoutes(block) => (get, LINEAR_FORWARDING_TABLE, block.into()),
            Task::SetPort { .. } => (set, PORT_INFO, port.into()),
            Task::SetSwitchInfo | Task::SetMulticastTop => (set, SWITCH_INFO, 0),
            Task::SetRoutes(block) => (set, LINEAR_FORWARDING_TABLE, block.into()),
            Task::SetPkeys(block) => (set, PKEY_TABLE, pkey_block(block)),
            Task::SetSlToVl { input } => {
                let all = if input.is_none() { SlToVlTable::ALL_INPUTS } else { 0 };
                (set, SL_TO_VL_TABLE, all | SlToVlTable::modifier(input.unwrap_or(0), port))
            }
            Task::SetArbitration(block) => (set, VL_ARBITRATION_TABLE, arbitration_block(block)),
            Task::SetMulticast { block, position } => {
                (set, MULTICAST_FORWARDING_TABLE, MulticastForwardingBlock::modifier(block, position))
            }
            Task::HandOver => (set, SM_INFO, sm_control::HANDOVER),
            Task::Acknowledge => (set, SM_INFO, sm_control::ACKNOWLEDGE),
        }
    }
}

impl Asked for Request {
    fn attribute(self) -> AttributeId {
        self.header().1
    }

    fn attempts(self, usual: u32) -> u32 {
        match self.task {
            Task::Poll => 1,
            Task::GetSmInfo { is_presumed_dead: true } => usual.min(2),
            _ => usual,
        }
    }
}

impl Task {
    pub fn is_multicast(self) -> bool {
        matches!(self, Task::SetMulticast { .. } | Task::SetMulticastTop)
    }

    /// Whether a node that will not do this cannot be part of the subnet.
    pub fn is_essential(self) -> bool {
        use Task::*;
        matches!(
            self,
            Identify
                | GetSwitchInfo
                | GetPortInfo
                | RecheckPort
                | RecheckSwitch
                | CheckState(_)
                | SetPort { .. }
                | SetSwitchInfo
                | SetRoutes(_)
        )
    }

    /// Completes "a request to ...".
    pub fn purpose(self) -> &'static str {
        match self {
            Task::Identify | Task::Probe => "identify itself",
            Task::NameDuplicate | Task::GetDescription => "give its NodeDescription",
            Task::GetSwitchInfo | Task::RecheckSwitch => "give its SwitchInfo",
            Task::GetPortInfo | Task::RecheckPort | Task::GetFdr10 => "give its PortInfo",
            Task::GetSmInfo { .. } | Task::Poll => "give its SMInfo",
            Task::GetPkeys(_) => "give its P_Key table",
            Task::GetSlToVl { .. } | Task::GetArbitration(_) => "give its VL tables",
            Task::GetRoutes(_) => "give its forwarding table",
            Task::SetPort { state: Some(PortState::Active), .. } | Task::CheckState(PortState::Active) => {
                "become Active"
            }
            Task::SetPort { .. } | Task::CheckState(_) => "take its addresses and link settings",
            Task::SetRoutes(_) | Task::SetSwitchInfo => "load its forwarding table",
            Task::SetPkeys(_) => "load its P_Key table",
            Task::SetSlToVl { .. } => "load its SL-to-VL table",
            Task::SetArbitration(_) => "load its VL arbitration table",
            Task::SetMulticast { .. } | Task::SetMulticastTop => "load its multicast forwarding table",
            Task::HandOver | Task::Acknowledge => "take part in a handover",
        }
    }
}
