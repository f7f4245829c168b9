//! Agents: who may send from a port, and who gets each kind of request that arrives there.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use softib_fabric::PortId;
use softib_hca::VerbError;
use softib_wire::cm;
use softib_wire::mad::{Class, Header, Mad, Method};

use super::rmpp;

/// It is also the high half of the agent's transaction ids, by which responses find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AgentId(pub u32);

/// Who cuts and joins an agent's long messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rmpp {
    Nobody,
    Kernel,
    User,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The management QP that it uses: 0 or 1.
    pub qp: u32,
    /// 0 for an agent that only sends requests.
    pub class: u8,
    pub class_version: u8,
    /// A bit for each method whose requests it takes.
    pub methods: u128,
    /// The vendor, for the classes that name one.
    pub oui: u32,
    pub rmpp: Rmpp,
    /// It keeps track of its own requests, and so gets responses that the layer was not waiting for.
    pub takes_every_response: bool,
}

/// Linux's bounds on classes, other than that of directed routes, and on their versions.
const CLASS_LIMIT: u8 = 0x50;
const VERSION_LIMIT: u8 = 0x83;

impl Registration {
    fn check(&self) -> Result<(), String> {
        let class = self.class;
        let wanted_qp = u32::from(!Class(class).is_subnet_management());
        Err(match () {
            () if self.qp > 1 => format!("QP {} is not a management QP", self.qp),
            () if class == 0 => return Ok(()),
            () if class >= CLASS_LIMIT && Class(class) != Class::SUBNET_DIRECTED => {
                format!("there is no class {class:#x}")
            }
            () if self.class_version >= VERSION_LIMIT => {
                format!("there is no class version {}", self.class_version)
            }
            () if self.qp != wanted_qp => format!("class {class:#x} uses QP {wanted_qp}"),
            () if rmpp::names_vendor(class) && self.oui == 0 => {
                format!("class {class:#x} needs a vendor's OUI")
            }
            () if self.rmpp == Rmpp::Kernel && rmpp::data_offset(class).is_none() => {
                format!("class {class:#x} does not use RMPP")
            }
            () if self.takes(Class::COMMUNICATION.0, cm::CLASS_VERSION, 0, 1 << Method::SEND.0) => {
                "the kernel's connection manager takes those MADs".to_owned()
            }
            () => return Ok(()),
        })
    }

    fn takes(&self, class: u8, class_version: u8, oui: u32, methods: u128) -> bool {
        self.class != 0
            && (self.class, self.class_version) == (class, class_version)
            && (self.oui == oui || !rmpp::names_vendor(class))
            && self.methods & methods != 0
    }
}

#[derive(Default)]
pub struct Agents {
    all: BTreeMap<AgentId, (PortId, Registration)>,
    /// Those that take requests.
    listeners: HashMap<PortId, Vec<AgentId>>,
    last: u32,
}

impl Agents {
    pub fn register(&mut self, port: PortId, new: Registration) -> Result<AgentId, VerbError> {
        new.check().map_err(VerbError::invalid)?;
        if let Some((_, other)) =
            self.find(port, |other| other.takes(new.class, new.class_version, new.oui, new.methods))
        {
            let method = (other.methods & new.methods).trailing_zeros();
            return Err(VerbError::invalid(format!(
                "another agent on the port already takes method {method:#x} of class {:#x}",
                new.class
            )));
        }
        let id = loop {
            // Linux's ids have 24 bits, and some adapters use the bits above.
            self.last = self.last % 0xff_ffff + 1;
            if !self.all.contains_key(&AgentId(self.last)) {
                break AgentId(self.last);
            }
        };
        self.all.insert(id, (port, new));
        if new.methods != 0 {
            self.listeners.entry(port).or_default().push(id);
        }
        Ok(id)
    }

    pub fn unregister(&mut self, id: AgentId) {
        if let Some(listeners) = self.all.remove(&id).and_then(|(port, _)| self.listeners.get_mut(&port)) {
            listeners.retain(|listener| *listener != id);
        }
    }

    pub fn get(&self, id: AgentId) -> Option<(PortId, Registration)> {
        self.all.get(&id).copied()
    }

    pub fn on_port(&self, id: AgentId, port: PortId) -> Option<(AgentId, Registration)> {
        self.get(id).filter(|(home, _)| *home == port).map(|(_, registration)| (id, registration))
    }

    /// The agent that takes a request.
    pub fn listener(&self, port: PortId, header: &Header, mad: &Mad) -> Option<(AgentId, Registration)> {
        let oui = u32::from_be_bytes([0, mad[37], mad[38], mad[39]]);
        self.find(port, |agent| {
            agent.takes(header.class.0, header.class_version, oui, 1 << (header.method.0 & 0x7f))
        })
    }

    fn find(&self, port: PortId, matches: impl Fn(&Registration) -> bool) -> Option<(AgentId, Registration)> {
        self.listeners
            .get(&port)?
            .iter()
            .filter_map(|id| self.on_port(*id, port))
            .find(|(_, agent)| matches(agent))
    }
}
