//! Agents: who may send from a port, and who gets each kind of request that arrives there.

use std::collections::{BTreeMap, HashMap};

use softib_verbs::VerbError;
use softib_verbs::agent::{Registration, Rmpp};
use softib_wire::mad::{Class, Header, Mad, Method};
use softib_wire::{PortId, cm, rmpp};

/// Identifies an agent. The id is also the high half of the agent's transaction ids, by which responses find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AgentId(pub u32);

/// Linux's bounds on classes, other than that of directed routes, and on their versions.
const CLASS_LIMIT: u8 = 0x50;
const VERSION_LIMIT: u8 = 0x83;

fn check(agent: &Registration) -> Result<(), String> {
    let class = agent.class;
    let wanted_qp = u32::from(!Class(class).is_subnet_management());
    Err(match () {
        () if agent.qp > 1 => format!("QP {} is not a management QP", agent.qp),
        () if class == 0 => return Ok(()),
        () if class >= CLASS_LIMIT && Class(class) != Class::SUBNET_DIRECTED => {
            format!("there is no class {class:#x}")
        }
        () if agent.class_version >= VERSION_LIMIT => {
            format!("there is no class version {}", agent.class_version)
        }
        () if agent.qp != wanted_qp => format!("class {class:#x} uses QP {wanted_qp}"),
        () if rmpp::names_vendor(class) && agent.oui == 0 => {
            format!("class {class:#x} needs a vendor's OUI")
        }
        () if agent.rmpp == Rmpp::Kernel && rmpp::data_offset(class).is_none() => {
            format!("class {class:#x} does not use RMPP")
        }
        () if takes(agent, Class::COMMUNICATION.0, cm::CLASS_VERSION, 0, 1 << Method::SEND.0) => {
            "the kernel's connection manager takes those MADs".to_owned()
        }
        () => return Ok(()),
    })
}

/// Whether an agent is registered for any of these methods.
fn takes(agent: &Registration, class: u8, class_version: u8, oui: u32, methods: u128) -> bool {
    agent.class != 0
        && (agent.class, agent.class_version) == (class, class_version)
        && (agent.oui == oui || !rmpp::names_vendor(class))
        && agent.methods & methods != 0
}

#[derive(Default)]
pub struct Agents {
    all: BTreeMap<AgentId, (PortId, Registration)>,
    /// By port, the agents that are registered for requests.
    listeners: HashMap<PortId, Vec<AgentId>>,
    last: u32,
}

impl Agents {
    pub fn register(&mut self, port: PortId, new: Registration) -> Result<AgentId, VerbError> {
        check(&new).map_err(VerbError::invalid)?;
        if let Some((_, other)) =
            self.find(port, |other| takes(other, new.class, new.class_version, new.oui, new.methods))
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
            takes(agent, header.class.0, header.class_version, oui, 1 << (header.method.0 & 0x7f))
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
