//! What a fault is to happen to: names are looked up before anything changes, and `random` picks when it is due.

use anyhow::{Context, Result, bail, ensure};
use softib_control::faults::{CableFault, Fault, Faults, LinkChange, Power, Scenario};
use softib_fabric::{Damage, PortId};
use softib_topo::{Host, NameError, Names, NodeId, Target};
use softib_wire::{Rate, Speed, Width};

use super::flaps::Flaps;
use super::rounded;
use crate::cluster::Cluster;
use crate::management::Management;

/// The cables, switch or host that a fault is to happen to.
#[derive(Clone)]
pub enum Selection {
    /// Each cable is named by one of its ends.
    Cables(Vec<PortId>),
    Switch(NodeId),
    Host(Host),
    Random,
}

/// All that a fault can happen to, as it is now.
pub struct Targets<'a> {
    pub cluster: &'a Cluster,
    pub management: &'a Management,
    pub flaps: &'a Flaps,
}

impl Targets<'_> {
    /// Each step's fault, with its names looked up. The whole scenario is refused if any step names what is not there.
    pub fn resolve_all(&self, scenario: &Scenario) -> Result<Vec<Fault<Selection>>> {
        let names = Names::of(&self.cluster.topology);
        let faults = scenario.steps.iter().map(|step| {
            let fault = self.resolve(&step.fault, &names);
            if let Some(line) = step.line { fault.context(format!("line {line}")) } else { fault }
        });
        faults.collect()
    }

    fn resolve(&self, fault: &Fault<String>, names: &Names<'_>) -> Result<Fault<Selection>> {
        let find = |name: &str| match names.find_among(name, &self.cluster.hosts) {
            Err(NameError::Unknown { .. }) if name.eq_ignore_ascii_case("random") => Ok(None),
            found => found.map(Some),
        };
        Ok(match *fault {
            Fault::Link(ref name, change) => {
                let cables = find(name)?.map(|target| self.cables_of(target, names)).transpose()?;
                if let LinkChange::Degrade { .. } = change {
                    cables
                        .iter()
                        .flatten()
                        .try_for_each(|&cable| self.degraded_rate(cable, change).map(drop))?;
                }
                Fault::Link(cables.map_or(Selection::Random, Selection::Cables), change)
            }
            Fault::Switch(ref name, power) => match find(name)? {
                None => Fault::Switch(Selection::Random, power),
                Some(Target::Nodes(nodes)) if self.forwards(nodes[0]) => {
                    Fault::Switch(Selection::Switch(nodes[0]), power)
                }
                Some(Target::Nodes(nodes)) => bail!("{} is no switch; try `host`", names.node(nodes[0])),
                Some(Target::Port(end)) => bail!("{} is a port, not a switch; try `link`", names.port(end)),
            },
            Fault::Host(ref name, power) => match self.cluster.hosts.find(name) {
                Err(_) if name.eq_ignore_ascii_case("random") => Fault::Host(Selection::Random, power),
                found => Fault::Host(Selection::Host(found?.1.clone()), power),
            },
            Fault::Manager(power) => {
                ensure!(
                    self.management.is_built_in(),
                    "the fabric has no built-in manager; stop or start OpenSM or `softib sm` as any other program"
                );
                Fault::Manager(power)
            }
            Fault::Restore => Fault::Restore,
        })
    }

    fn cables_of(&self, target: Target, names: &Names<'_>) -> Result<Vec<PortId>> {
        let ends = target.ends(&self.cluster.topology);
        let name = match target {
            Target::Port(end) => names.port(end),
            Target::Nodes(nodes) if self.cluster.topology.is_switch(nodes[0]) => {
                bail!(
                    "{} is a switch; name one of its ports as NODE:PORT, or try `switch`",
                    names.node(nodes[0])
                )
            }
            Target::Nodes(nodes) => names.node(nodes[0]).to_owned(),
        };
        let view = self.cluster.view();
        let ports = ends.iter().filter_map(|end| view.port_id(end.node, end.port));
        let cables: Vec<_> = ports.filter(|&port| view.peer(port).is_some()).collect();
        ensure!(!cables.is_empty(), "{name} has no cable");
        Ok(cables)
    }

    pub(super) fn degraded_rate(&self, cable: PortId, change: LinkChange) -> Result<Rate> {
        let LinkChange::Degrade { lanes, speed } = change else { bail!("{change:?} has no rate") };
        let (width, speed) = (
            lanes.and_then(Width::from_lanes),
            speed.and_then(|speed| Speed::ALL.get(usize::from(speed)).copied()),
        );
        let (full, slower) =
            self.cluster.fabric.slower_rate(cable, width, speed).context("there is no cable")?;
        slower.with_context(|| {
            let asked = Rate { width: width.unwrap_or(full.width), speed: speed.unwrap_or(full.speed) };
            let why = if asked.width == Width::X2 && full.speed < Speed::Hdr {
                "two lanes came with HDR"
            } else {
                "give fewer lanes or a lower speed"
            };
            format!("{} runs at {full}, and cannot degrade to {asked}; {why}", self.cable_name(cable))
        })
    }

    /// `random` spares hosts' cables unless there are no others, since no route goes round those.
    pub(super) fn pick_cables(
        &self,
        selection: &Selection,
        change: LinkChange,
        rng: &mut fastrand::Rng,
    ) -> Vec<PortId> {
        if let Selection::Cables(cables) = selection {
            return cables.clone();
        }
        if change == LinkChange::Up {
            return pick(self.faulty_cables(), rng);
        }
        let view = self.cluster.view();
        let on_switch = |end| self.cluster.topology.is_switch(view.port(end).node);
        let is_trunk = |&cable: &PortId| on_switch(cable) && view.peer(cable).is_some_and(on_switch);
        let has_trunks = self.cables().any(|cable| is_trunk(&cable));
        let suits = |&cable: &PortId| {
            let can_degrade = || self.degraded_rate(cable, change).is_ok();
            !self.is_faulty(cable) && (!matches!(change, LinkChange::Degrade { .. }) || can_degrade())
        };
        pick(self.cables().filter(|cable| is_trunk(cable) == has_trunks).filter(suits).collect(), rng)
    }

    pub(super) fn pick_switches(
        &self,
        selection: &Selection,
        power: Power,
        rng: &mut fastrand::Rng,
    ) -> Vec<NodeId> {
        match *selection {
            Selection::Switch(id) => vec![id],
            _ => {
                let mut candidates = self.switches_with(opposite(power));
                candidates.retain(|&id| power == Power::Up || self.cluster.topology.is_switch(id));
                pick(candidates, rng)
            }
        }
    }

    pub(super) fn pick_hosts(
        &self,
        selection: &Selection,
        power: Power,
        rng: &mut fastrand::Rng,
    ) -> Vec<Host> {
        match selection {
            Selection::Host(host) => vec![host.clone()],
            _ => pick(self.hosts_with(opposite(power)), rng),
        }
    }

    fn cables(&self) -> impl Iterator<Item = PortId> {
        let view = self.cluster.view();
        self.cluster.ports().filter(|&port| view.peer(port).is_some_and(|peer| port < peer))
    }

    fn is_faulty(&self, cable: PortId) -> bool {
        self.cluster.fabric.damage(cable) != Damage::default() || self.flaps.has_cable(cable)
    }

    pub(super) fn faulty_cables(&self) -> Vec<PortId> {
        self.cables().filter(|&cable| self.is_faulty(cable)).collect()
    }

    /// A router fails as a switch does, except that `random` spares it.
    fn forwards(&self, node: NodeId) -> bool {
        self.cluster.topology.is_switch(node) || self.cluster.topology.is_router(node)
    }

    pub(super) fn switches_with(&self, power: Power) -> Vec<NodeId> {
        let topology = &self.cluster.topology;
        topology.switches().chain(topology.routers()).filter(|&id| self.has(id, power)).collect()
    }

    pub(super) fn hosts_with(&self, power: Power) -> Vec<Host> {
        self.cluster.hosts.iter().filter(|host| self.has(host.devices[0].node, power)).cloned().collect()
    }

    fn has(&self, node: NodeId, power: Power) -> bool {
        self.cluster.view().has_power(node) == (power == Power::Up)
    }

    /// Whether [`Self::faults`] would list anything. It takes the same time on a fabric of any size.
    pub fn has_faults(&self) -> bool {
        self.cluster.fabric.has_faults() || !self.flaps.is_empty() || self.management.is_stopped()
    }

    /// All that is broken now.
    pub fn faults(&self, steps_waiting: usize) -> Faults {
        let view = self.cluster.view();
        let describe = |cable| {
            let Damage { is_unplugged, limit, loss } = self.cluster.fabric.damage(cable);
            CableFault {
                ends: self.ends(cable),
                down: is_unplugged,
                flapping: self.flaps.has_cable(cable),
                degraded_to: limit.map(|rate| rate.to_string()),
                loss: rounded(loss),
            }
        };
        Faults {
            cables: self.faulty_cables().into_iter().map(describe).collect(),
            switches_down: self.switches_with(Power::Down).into_iter().map(|id| view.node_name(id)).collect(),
            hosts_down: self.hosts_with(Power::Down).into_iter().map(|host| host.name).collect(),
            managers: self
                .management
                .manager_ports()
                .map(|port| view.node_name(view.port(port).node))
                .collect(),
            manager_stopped: self.management.is_stopped(),
            steps_waiting,
        }
    }

    fn ends(&self, cable: PortId) -> [String; 2] {
        let view = self.cluster.view();
        [cable, view.peer(cable).unwrap_or(cable)].map(|end| view.name(end))
    }

    pub(super) fn cable_name(&self, cable: PortId) -> String {
        let [near, far] = self.ends(cable);
        format!("the cable from {near} to {far}")
    }
}

fn opposite(power: Power) -> Power {
    if power == Power::Up { Power::Down } else { Power::Up }
}

/// A 32-bit index, which is the same on every platform.
fn pick<T>(mut candidates: Vec<T>, rng: &mut fastrand::Rng) -> Vec<T> {
    match candidates.len() as u32 {
        0 => candidates,
        count => vec![candidates.swap_remove(rng.u32(..count) as usize)],
    }
}
