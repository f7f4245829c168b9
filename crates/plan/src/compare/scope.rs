//! Which kinds of cable a comparison covers. A plan may have only the hosts' cables, or only the switches', and none
//! has those inside a switch.

use std::collections::BTreeSet;

use softib_topo::{Hosts, NodeId, Topology, Unstated};

use super::names::director;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Switch,
    Router,
    Host,
    /// SHARP's node inside a switch.
    Aggregation,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    ToEndNode,
    Trunk,
    InDirector,
    ToAggregation,
}

/// What is compared of one fabric.
pub(super) struct Scope<'a> {
    topology: &'a Topology,
    roles: Vec<Role>,
    directors: Vec<Option<String>>,
    /// The classes that this fabric has, and the other does not describe.
    left_out: BTreeSet<Class>,
}

/// By node.
pub(crate) fn roles(topology: &Topology) -> Vec<Role> {
    let role = |((id, _), is_host)| match is_host {
        true => Role::Host,
        false if topology.is_switch(id) => Role::Switch,
        false if topology.is_router(id) => Role::Router,
        false => Role::Aggregation,
    };
    topology.nodes().zip(Hosts::mark(topology)).map(role).collect()
}

impl<'a> Scope<'a> {
    pub fn of(fabrics: [&'a Topology; 2], unstated: [&Unstated; 2]) -> [Self; 2] {
        let mut scopes = fabrics.map(|topology| {
            let directors =
                topology.nodes().map(|(id, it)| topology.is_switch(id).then(|| director(&it.description))?);
            Self {
                topology,
                roles: roles(topology),
                directors: directors.collect(),
                left_out: BTreeSet::new(),
            }
        });
        let classes = scopes.each_ref().map(|scope| {
            BTreeSet::from_iter(
                scope.topology.cables().map(|(end, link)| scope.class([end.node, link.peer.node])),
            )
        });
        for (own, other) in [(0, 1), (1, 0)] {
            let is_unsaid = |class: &Class| match class {
                Class::ToAggregation => true,
                Class::Trunk => unstated[other].is_plan() && fabrics[other].switches().nth(1).is_some(),
                Class::ToEndNode | Class::InDirector => unstated[other].is_plan(),
            };
            scopes[own].left_out =
                classes[own].difference(&classes[other]).copied().filter(is_unsaid).collect();
        }
        scopes
    }

    pub fn has_cable(&self, between: [NodeId; 2]) -> bool {
        !self.left_out.contains(&self.class(between))
    }

    /// A node is left out if all of its cables are.
    pub fn has_node(&self, id: NodeId) -> bool {
        let mut links = self.topology.node(id).links().peekable();
        links.peek().is_none() || links.any(|(_, link)| self.has_cable([id, link.peer.node]))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let said = [(Class::ToEndNode, "to hosts"), (Class::Trunk, "between switches")];
        let said = said.into_iter().filter(|(class, _)| self.left_out.contains(class));
        said.map(|(_, which)| format!("the plan has no cables {which}, so those are not compared"))
    }

    fn class(&self, between: [NodeId; 2]) -> Class {
        let [a, b] = between.map(|id| &self.directors[id.index()]);
        match between.map(|id| self.roles[id.index()]) {
            [Role::Switch, Role::Switch] if a.is_some() && a == b => Class::InDirector,
            [Role::Switch, Role::Switch] => Class::Trunk,
            roles if roles.contains(&Role::Aggregation) => Class::ToAggregation,
            _ => Class::ToEndNode,
        }
    }
}
