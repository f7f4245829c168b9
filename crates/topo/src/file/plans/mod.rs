//! The forms that people write before a fabric is built. They know nodes by name, and seldom give GUIDs or rates.
//!
//! Each form's reader adds cables to a [`Plan`]. Nodes are made of the names that the cables use.

mod cells;
mod roles;
pub(super) mod systems;
pub(super) mod table;
mod unstated;

use std::collections::{HashMap, HashSet};

use softib_wire::Guid;

use super::label::Label;
use super::line::Role;
use super::records::{Size, check_description};
use super::text::Text;
use super::warnings::{Kind, Warnings};
use super::{FileError, Form, Problem};
use crate::graph::{MAX_LIDS, MAX_PORTS};
use crate::text::{count, quoted};
use crate::{End, Node, NodeId, NodeKind, Topology};
use unstated::PlannedRate;
pub use unstated::Unstated;

/// What a line says of one end of a cable.
struct Socket {
    name: String,
    guid: Option<Guid>,
    role: Option<Role>,
    label: Label,
    /// Whether the node is one chip of a director.
    is_board: bool,
}

struct PlannedNode {
    /// The first line that names it.
    line: usize,
    name: String,
    guid: Option<Guid>,
    role: Option<Role>,
    splits_ports: bool,
}

struct PlannedCable {
    line: usize,
    /// Each end's position in the plan's nodes, and its label.
    ends: [(usize, Label); 2],
    rate: PlannedRate,
}

#[derive(Default)]
struct Plan {
    nodes: Vec<PlannedNode>,
    cables: Vec<PlannedCable>,
    /// Positions in `nodes`, by folded name. Nodes that share a name are told apart by their GUIDs.
    by_name: HashMap<String, Vec<usize>>,
    by_guid: HashMap<Guid, usize>,
    first_board: Option<usize>,
}

pub(super) fn read(
    form: Form,
    text: &Text,
    warnings: &mut Warnings,
) -> Result<(Topology, Unstated), FileError> {
    let plan =
        if form == Form::Systems { systems::read(text, warnings)? } else { table::read(text, warnings)? };
    if let Some(line) = plan.first_board {
        let text = "a plan has no cables inside a director, so no route of the plan's crosses one";
        warnings.add(Kind::Director, line, || text);
    }
    plan.finish(warnings)
}

impl Plan {
    fn add(&mut self, line: usize, [a, b]: [Socket; 2], rate: PlannedRate) -> Result<(), FileError> {
        if self.cables.len() >= MAX_PORTS {
            return Err(Problem::TooManyPorts.at(line));
        }
        let mut end = |socket| self.end(line, socket).map_err(|problem| problem.at(line));
        let ends = [end(a)?, end(b)?];
        self.cables.push(PlannedCable { line, ends, rate });
        Ok(())
    }

    fn end(&mut self, line: usize, socket: Socket) -> Result<(usize, Label), Problem> {
        let Socket { name, guid, role, label, is_board } = socket;
        check_description(&name)?;
        let namesakes = self.by_name.entry(folded(&name)).or_default();
        let index = match (guid.and_then(|guid| self.by_guid.get(&guid)), &namesakes[..]) {
            (Some(&index), _) if name.is_empty() || namesakes.binary_search(&index).is_ok() => index,
            (Some(&index), _) => {
                let PlannedNode { line: first, name: other, .. } = &self.nodes[index];
                return Err(Problem::GuidOfAnother {
                    node: quoted(&name),
                    other: quoted(other),
                    first: *first,
                });
            }
            (None, &[only]) if guid.is_none() || self.nodes[only].guid.is_none() => only,
            (None, [_, _, ..]) if guid.is_none() => return Err(Problem::SharedName(quoted(&name))),
            _ if self.nodes.len() >= MAX_LIDS => return Err(Problem::TooManyLids),
            _ => {
                namesakes.push(self.nodes.len());
                self.nodes.push(PlannedNode { line, name, guid, role, splits_ports: false });
                self.nodes.len() - 1
            }
        };
        let node = &mut self.nodes[index];
        (node.guid, node.role) = (node.guid.or(guid), node.role.or(role));
        node.splits_ports |= label.is_half();
        self.by_guid.extend(guid.map(|guid| (guid, index)));
        self.first_board = self.first_board.or(is_board.then_some(line));
        Ok((index, label))
    }

    fn finish(self, warnings: &mut Warnings) -> Result<(Topology, Unstated), FileError> {
        let cables = self.distinct_cables(warnings)?;
        let ends: Vec<_> = cables.iter().map(|(_, ends, _)| *ends).collect();
        let mut topology = self.uncabled(&ends)?;

        let usual = unstated::usual_rate(cables.iter().map(|(.., rate)| *rate));
        let mut unstated = Unstated::of_plan(self.first_board.is_some());
        let mut unrated = cables.iter().filter(|(.., rate)| rate.exact().is_none());
        if let Some(&(line, _, rate)) = unrated.next() {
            let (cables, rate) = (count(1 + unrated.count(), "cable"), rate.or(usual));
            let text = || {
                format!("the plan has no whole rate for {cables}; outside a comparison, this one is {rate}")
            };
            warnings.add(Kind::NoRate, line, text);
        }
        for (_, [a, b], rate) in cables {
            topology.connect(a, b, rate.or(usual)).expect("each port has one cable");
            unstated.add([a, b], rate);
        }
        if topology.end_ports().count() > MAX_LIDS {
            return Err(Problem::TooManyLids.into());
        }
        Ok((topology, unstated))
    }

    /// Each cable once, with its line. A plan may list a cable from both ends.
    fn distinct_cables(
        &self,
        warnings: &mut Warnings,
    ) -> Result<Vec<(usize, [End; 2], PlannedRate)>, FileError> {
        let (mut cables, mut on_port) = (Vec::<(usize, [End; 2], PlannedRate)>::new(), HashMap::new());
        let name = |end: End| quoted(&self.nodes[end.node.index()].name);
        for &PlannedCable { line, ends, rate } in &self.cables {
            let end = |(index, label): (usize, Label)| {
                let node = &self.nodes[index];
                let expected = "a port that has a number up to 254 once it is split";
                let port = label.port(node.splits_ports);
                let port =
                    port.ok_or_else(|| Problem::InPlan { expected, text: quoted(&node.name) }.at(line))?;
                Ok::<_, FileError>(End { node: NodeId(index as u32), port })
            };
            let [a, b] = [end(ends[0])?, end(ends[1])?];
            if a == b {
                return Err(Problem::CabledToItself { node: name(a), port: a.port }.at(line));
            }
            let Some((end, &index)) = [a, b].into_iter().find_map(|end| Some((end, on_port.get(&end)?)))
            else {
                on_port.extend([(a, cables.len()), (b, cables.len())]);
                cables.push((line, [a, b], rate));
                continue;
            };
            let (first, ends, known) = &mut cables[index];
            if *ends != [a, b] && *ends != [b, a] {
                return Err(Problem::PlannedTwice { node: name(end), port: end.port, first: *first }.at(line));
            } else if *known == PlannedRate::NONE {
                *known = rate;
            } else if rate != *known && rate != PlannedRate::NONE {
                warnings
                    .add(Kind::RatesDiffer, line, || format!("this cable keeps its rate of line {first}"));
            }
        }
        if cables.is_empty() { Err(Problem::EmptyPlan.into()) } else { Ok(cables) }
    }

    /// The nodes, each with as many ports as these cables need.
    fn uncabled(&self, cables: &[[End; 2]]) -> Result<Topology, FileError> {
        let mut ports = vec![0; self.nodes.len()];
        cables
            .iter()
            .flatten()
            .for_each(|end| ports[end.node.index()] = end.port.max(ports[end.node.index()]));
        let roles = roles::find(&self.nodes, &ports, cables);
        let mut taken: HashSet<_> = self.by_guid.keys().copied().collect();
        let (mut topology, mut size) = (Topology::default(), Size::default());
        for ((planned, role), ports) in self.nodes.iter().zip(roles).zip(ports) {
            size.add(ports).map_err(|problem| problem.at(planned.line))?;
            let guid = planned.guid.unwrap_or_else(|| made_up_guid(&planned.name, &mut taken));
            let kind = if role == Role::Switch { NodeKind::Switch } else { NodeKind::Adapter };
            let mut node = Node::new(kind, guid, ports, planned.name.clone());
            // Adapters' GUIDs may be consecutive, which leaves no room for their ports' after them.
            for (number, port) in node.ports.iter_mut().enumerate().skip(1).filter(|_| role != Role::Switch) {
                let name = || format!("{guid} {number}");
                port.guid = if number == 1 { guid } else { made_up_guid(&name(), &mut taken) };
            }
            _ = if role == Role::Router { topology.add_router(node) } else { topology.add(node) };
        }
        Ok(topology)
    }
}

/// A name without its letter case and spacing.
fn folded(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// A GUID that depends on the name alone (by FNV-1a), so that two plans share a GUID only where they share a name. It
/// is locally administered, so no vendor uses it.
fn made_up_guid(name: &str, taken: &mut HashSet<Guid>) -> Guid {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let mut hash = folded(name).bytes().fold(0xcbf2_9ce4_8422_2325, step);
    loop {
        let guid = Guid(0x02 << 56 | hash & u64::MAX >> 8);
        if taken.insert(guid) {
            return guid;
        }
        hash = step(hash, 1);
    }
}
