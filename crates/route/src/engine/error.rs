//! Why there are no tables, in words that name the switch or cable.

use std::collections::HashMap;

use softib_topo::{End, Names, NodeId, Topology};
use softib_wire::{Guid, Lid};

use super::Engine;
use super::grid::Flaw;
use super::subnet::Subnet;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("port {port} has LID {lid} with LMC {lmc}, which is not an aligned range of unicast LIDs")]
    InvalidLid { port: Guid, lid: Lid, lmc: u8 },
    #[error("ports {} and {} both have LID {lid}", .ports[0], .ports[1])]
    SharedLid { ports: [Guid; 2], lid: Lid },
    #[error("the engine {engine} declines this fabric: {cause}; the engine auto routes any fabric")]
    Declined { engine: Engine, cause: String },
}

pub(super) fn check_lids(topology: &Topology, subnet: &Subnet) -> Result<(), RouteError> {
    let mut owners = HashMap::new();
    for end in subnet.switches.iter().flat_map(|switch| &switch.ends) {
        let port = topology.port(end.end);
        let Some(lid) = port.lid else { continue };
        for lid in
            lid.block(port.lmc).ok_or(RouteError::InvalidLid { port: port.guid, lid, lmc: port.lmc })?
        {
            if let Some(other) = owners.insert(lid, port.guid) {
                return Err(RouteError::SharedLid { ports: [other, port.guid], lid: Lid(lid) });
            }
        }
    }
    Ok(())
}

pub(super) fn not_a_tree(topology: &Topology, a: End, b: End) -> RouteError {
    let names = Names::of(topology);
    let cause = format!(
        "it is no tree, since over a tenth of the cables between its switches stay within a tier, as that from {} to {} does",
        names.port(a),
        names.port(b)
    );
    RouteError::Declined { engine: Engine::FatTree, cause }
}

pub(super) fn not_a_grid(topology: &Topology, subnet: &Subnet, flaw: Flaw) -> RouteError {
    let names = Names::of(topology);
    let name = |switch: usize| names.node(subnet.switches[switch].node);
    let cause = match flaw {
        Flaw::OddSwitch { at, neighbours, usual } => {
            format!("{} is joined to {neighbours} switches, where most are joined to {usual}", name(at))
        }
        Flaw::OddCable(a, b) => format!("the cable from {} to {} lies in no one dimension", name(a), name(b)),
    };
    let cause = format!("it is no whole torus, mesh, hypercube or HyperX, since {cause}");
    RouteError::Declined { engine: Engine::DimensionOrder, cause }
}

pub(super) fn too_dense(topology: &Topology, switch: NodeId) -> RouteError {
    let cause = format!(
        "its switches have over {} turns from one cable to another, the most of them at {}",
        super::traffic::MAX_TURNS,
        Names::of(topology).node(switch)
    );
    RouteError::Declined { engine: Engine::Acyclic, cause }
}
