//! What the monitor asks of agents, and the MADs that ask it.

use softib_sm::{Asked, Interest};
use softib_topo::End;
use softib_wire::Lid;
use softib_wire::mad::{AttributeId, Class, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::perf::{self, PerfMad, Selection};
use softib_wire::smp::{self, DirectedPath, PortInfo, Smp, attribute};
use softib_wire::transport::Qpn;

use crate::model::Model;

/// The classes for which the monitor's port needs an agent. The agents receive only responses.
pub const ASKS_IN: [Interest; 2] = [
    Interest {
        class: Class::SUBNET_DIRECTED.0,
        class_version: smp::CLASS_VERSION,
        methods: &[],
        rmpp: false,
    },
    Interest { class: Class::PERFORMANCE.0, class_version: perf::CLASS_VERSION, methods: &[], rmpp: false },
];

/// An SMP that the monitor sends. All go by directed route, and so work with no subnet manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Who the node of this vantage is.
    Root(usize),
    /// Who is at the other end of this port's cable.
    Identity(End),
    Description(End),
    PortInfo(End),
    Fdr10(End),
    /// The block of a switch's forwarding table that a trace needs next.
    Routes {
        trace: u32,
        switch: End,
        block: u16,
    },
}

/// A request to a port's performance agent. It is routed by LID.
#[derive(Clone, Copy, Debug)]
pub struct Poll {
    pub end: End,
    pub attribute: AttributeId,
}

impl Asked for Question {
    fn attribute(self) -> AttributeId {
        match self {
            Self::Root(_) | Self::Identity(_) => attribute::NODE_INFO,
            Self::Description(_) => attribute::NODE_DESCRIPTION,
            Self::PortInfo(_) => attribute::PORT_INFO,
            Self::Fdr10(_) => attribute::MLNX_EXT_PORT_INFO,
            Self::Routes { .. } => attribute::LINEAR_FORWARDING_TABLE,
        }
    }
}

impl Asked for Poll {
    fn attribute(self) -> AttributeId {
        self.attribute
    }
}

impl Question {
    /// The SMP for this question and its vantage, or `None` if no directed route leads to its target.
    pub fn message(self, model: &Model, transaction: u32, m_key: u64) -> Option<(usize, Message)> {
        let to = |end| model.vantage(end).zip(model.path(end));
        let ((vantage, path), modifier) = match self {
            Self::Root(vantage) => ((vantage, DirectedPath::LOCAL), 0),
            Self::Identity(end) => ((model.vantage(end)?, model.path(end)?.then(end.port)?), 0),
            Self::Description(end) => (to(end)?, 0),
            Self::PortInfo(end) => {
                let flags = model[model.end_port(end)].info.as_ref().map_or(0, PortInfo::modifier_flags);
                (to(end)?, flags | u32::from(end.port))
            }
            Self::Fdr10(end) => (to(end)?, end.port.into()),
            Self::Routes { switch, block, .. } => (to(switch)?, block.into()),
        };
        let request = Smp::request(Method::GET, self.attribute(), modifier).along(&path);
        let bytes = Smp { transaction: transaction.into(), m_key, ..request }.emit().to_vec();
        Some((vantage, Message { peer: Peer { lid: Lid::PERMISSIVE, ..Peer::default() }, bytes }))
    }
}

impl Poll {
    pub fn message(self, model: &Model, transaction: u32) -> Option<(usize, Message)> {
        let port_select = if self.attribute == AttributeId::CLASS_PORT_INFO { 0 } else { self.end.port };
        let request = PerfMad::request(
            Method::GET,
            self.attribute,
            Selection { port_select, counter_select: 0 }.emit(),
        );
        let bytes = PerfMad { transaction: transaction.into(), ..request }.emit().to_vec();
        let peer = Peer { lid: model.lid(self.end)?, qpn: Qpn::GENERAL, ..Peer::default() };
        Some((model.vantage(self.end)?, Message { peer, bytes }))
    }
}
