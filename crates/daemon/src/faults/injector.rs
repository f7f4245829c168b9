//! Makes one fault happen.

use std::time::Instant;

use softib_control::faults::{Fault, LinkChange, Power};
use softib_fabric::{Damage, PortId};
use softib_topo::{Host, NodeId};

use super::flaps::{Flaps, ScenarioId};
use super::percent;
use super::targets::{Selection, Targets};
use crate::cluster::Cluster;
use crate::management::Management;

/// Applies one step of a scenario.
pub struct Injector<'a> {
    cluster: &'a mut Cluster,
    management: &'a mut Management,
    flaps: &'a mut Flaps,
    scenario: ScenarioId,
    now: Instant,
    lost_power: Vec<NodeId>,
}

/// What a step did.
pub struct Applied {
    /// A line for the log for each thing that was done, or found done already.
    pub lines: Vec<String>,
    /// The nodes whose programs are to lose their devices.
    pub lost_power: Vec<NodeId>,
}

impl<'a> Injector<'a> {
    pub fn new(
        cluster: &'a mut Cluster,
        management: &'a mut Management,
        flaps: &'a mut Flaps,
        scenario: ScenarioId,
        now: Instant,
    ) -> Self {
        Self { cluster, management, flaps, scenario, now, lost_power: Vec::new() }
    }

    pub fn apply(mut self, fault: &Fault<Selection>, rng: &mut fastrand::Rng) -> Applied {
        let mut lines: Vec<_> = match *fault {
            Fault::Link(ref cables, change) => {
                let cables = self.targets().pick_cables(cables, change, rng);
                cables.into_iter().map(|cable| self.change_cable(cable, change, rng.u64(..))).collect()
            }
            Fault::Switch(ref switches, power) => {
                let switches = self.targets().pick_switches(switches, power, rng);
                switches.into_iter().map(|id| self.power_switch(id, power)).collect()
            }
            Fault::Host(ref hosts, power) => {
                let hosts = self.targets().pick_hosts(hosts, power, rng);
                hosts.iter().map(|host| self.power_host(host, power)).collect()
            }
            Fault::Manager(power) => {
                let was_running = !self.management.is_stopped();
                self.management.set_stopped(power == Power::Down);
                vec![outcome("the subnet manager", was_running, power, ["stopped", "started"])]
            }
            Fault::Restore => self.restore(),
        };
        if lines.is_empty() {
            lines.push("nothing was left to do that to".to_owned());
        }
        Applied { lines, lost_power: self.lost_power }
    }

    fn targets(&self) -> Targets<'_> {
        Targets { cluster: self.cluster, management: self.management, flaps: self.flaps }
    }

    fn change_cable(&mut self, cable: PortId, change: LinkChange, seed: u64) -> String {
        let (now, before, name) =
            (self.now, self.cluster.fabric.damage(cable), self.targets().cable_name(cable));
        let (port, cable) = (cable, self.cluster.view().peer(cable).map_or(cable, |peer| peer.min(cable)));
        let was_flapping = matches!(change, LinkChange::Down | LinkChange::Up | LinkChange::Flap { .. })
            && self.flaps.stop(cable);
        // A cable that loses less raises no trap, and the manager may have given up on what lies behind it.
        if before.loss > 0.0 && matches!(change, LinkChange::Up | LinkChange::Lose(_)) {
            self.management.request_sweeps();
        }
        match change {
            LinkChange::Down if before.is_unplugged => format!("{name} is pulled already"),
            LinkChange::Down => {
                self.cluster.fabric.set_cable(cable, false, now);
                format!("{name} is pulled")
            }
            LinkChange::Up if before == Damage::default() && !was_flapping => {
                format!("{name} is sound already")
            }
            LinkChange::Up => {
                self.cluster.fabric.set_loss(cable, 0.0, seed);
                self.cluster.fabric.limit_rate(cable, None, now);
                self.cluster.fabric.set_cable(cable, true, now);
                format!("{name} is plugged in and sound")
            }
            LinkChange::Degrade { .. } => {
                let rate = self.targets().degraded_rate(cable, change).ok();
                self.cluster.fabric.limit_rate(cable, rate, now);
                format!("{name} is degraded to {}", rate.map(|rate| rate.to_string()).unwrap_or_default())
            }
            LinkChange::Lose(share) => {
                self.cluster.fabric.set_loss(cable, share, seed);
                format!("{name} loses {} of packets", percent(share))
            }
            LinkChange::Flap { count, period } => {
                self.flaps.start(cable, count, period, self.scenario, now);
                format!("{name} flaps {count} time{}, every {period:?}", if count == 1 { "" } else { "s" })
            }
            LinkChange::Counter(counter, value) => {
                self.cluster.fabric.set_counter(port, counter, value);
                format!("{counter} of {} is set to {value}", self.cluster.view().name(port))
            }
        }
    }

    fn power_switch(&mut self, id: NodeId, power: Power) -> String {
        let had_power = self.set_power(&[id], power);
        outcome(&self.cluster.fabric.view().node_name(id), had_power, power, ["down", "back"])
    }

    fn power_host(&mut self, host: &Host, power: Power) -> String {
        let nodes: Vec<_> = host.devices.iter().map(|device| device.node).collect();
        let had_power = self.set_power(&nodes, power);
        outcome(&host.name, had_power, power, ["down", "back"])
    }

    /// Returns whether the nodes had power.
    fn set_power(&mut self, nodes: &[NodeId], power: Power) -> bool {
        let had_power = self.cluster.fabric.view().has_power(nodes[0]);
        for &id in nodes {
            self.cluster.fabric.set_power(id, self.cluster.topology.node(id), power == Power::Up, self.now);
        }
        if power == Power::Down {
            self.lost_power.extend(nodes);
        }
        had_power
    }

    fn restore(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for cable in self.targets().faulty_cables() {
            lines.push(self.change_cable(cable, LinkChange::Up, 0));
        }
        for id in self.targets().switches_with(Power::Down) {
            lines.push(self.power_switch(id, Power::Up));
        }
        for host in self.targets().hosts_with(Power::Down) {
            lines.push(self.power_host(&host, Power::Up));
        }
        if self.management.is_stopped() {
            self.management.set_stopped(false);
            lines.push("the subnet manager is started".to_owned());
        }
        lines.push("the fabric has no fault".to_owned());
        lines
    }
}

fn outcome(name: &str, was_up: bool, power: Power, words: [&str; 2]) -> String {
    match (power, was_up) {
        (Power::Up, true) => format!("{name} is up already"),
        (Power::Down, false) => format!("{name} is {} already", words[0]),
        _ => format!("{name} is {}", words[power as usize]),
    }
}
