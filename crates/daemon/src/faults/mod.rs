//! Breaks a running fabric, and mends it.

mod scenarios;
mod targets;

use std::time::Instant;

use softib_control::faults::{CableFault, Fault, Faults, LinkChange, Power};
use softib_fabric::{Damage, PortId};
use softib_topo::{Host, NodeId};

use crate::server::Daemon;
use crate::sessions::Role;
pub use scenarios::Scenarios;
use targets::Victims;

impl Daemon {
    /// Returns a line for each thing that it did, or found done already.
    fn apply(&mut self, fault: &Fault<Victims>, rng: &mut fastrand::Rng, player: u64) -> Vec<String> {
        let lines: Vec<_> = match *fault {
            Fault::Link(ref cables, change) => {
                let cables = self.pick_cables(cables, change, rng);
                cables
                    .into_iter()
                    .map(|cable| self.change_cable(cable, change, rng.u64(..), player))
                    .collect()
            }
            Fault::Switch(ref switches, power) => self
                .pick_switches(switches, power, rng)
                .into_iter()
                .map(|id| self.power_switch(id, power))
                .collect(),
            Fault::Host(ref hosts, power) => {
                self.pick_hosts(hosts, power, rng).iter().map(|host| self.power_host(host, power)).collect()
            }
            Fault::Manager(power) => {
                let was_running = !self.management.is_stopped();
                self.management.set_stopped(power == Power::Down);
                vec![outcome("the subnet manager", was_running, power, ["stopped", "started"])]
            }
            Fault::Restore => self.restore(),
        };
        self.management.seat_managers(&mut self.fabric, &mut self.log);
        if lines.is_empty() { vec!["nothing was left to do that to".to_owned()] } else { lines }
    }

    fn change_cable(&mut self, cable: PortId, change: LinkChange, seed: u64, player: u64) -> String {
        let (now, before, name) = (Instant::now(), self.fabric.damage(cable), self.cable_name(cable));
        let cable = self.fabric.view().peer(cable).map_or(cable, |peer| peer.min(cable));
        let was_flapping = matches!(change, LinkChange::Down | LinkChange::Up | LinkChange::Flap { .. })
            && self.scenarios.stop_flapping(cable);
        // A cable that loses less raises no trap, and the manager may have given up on what lies behind it.
        if before.loss > 0.0 && matches!(change, LinkChange::Up | LinkChange::Lose(_)) {
            self.management.request_sweeps();
        }
        match change {
            LinkChange::Down if before.is_unplugged => format!("{name} is pulled already"),
            LinkChange::Down => {
                self.fabric.set_cable(cable, false, now);
                format!("{name} is pulled")
            }
            LinkChange::Up if before == Damage::default() && !was_flapping => {
                format!("{name} is sound already")
            }
            LinkChange::Up => {
                self.fabric.set_loss(cable, 0.0, seed);
                self.fabric.limit_rate(cable, None, now);
                self.fabric.set_cable(cable, true, now);
                format!("{name} is plugged in and sound")
            }
            LinkChange::Degrade { .. } => {
                let rate = self.degraded_rate(cable, change).ok();
                self.fabric.limit_rate(cable, rate, now);
                format!("{name} is degraded to {}", rate.map(|rate| rate.to_string()).unwrap_or_default())
            }
            LinkChange::Lose(share) => {
                self.fabric.set_loss(cable, share, seed);
                format!("{name} loses {} of packets", percent(share))
            }
            LinkChange::Flap { count, period } => {
                self.scenarios.start_flapping(cable, count, period, player);
                format!("{name} flaps {count} time{}, every {period:?}", if count == 1 { "" } else { "s" })
            }
        }
    }

    fn power_switch(&mut self, id: NodeId, power: Power) -> String {
        let had_power = self.set_power(&[id], power);
        outcome(&self.fabric.view().node_name(id), had_power, power, ["down", "back"])
    }

    /// Its programs lose their devices, but only once its links are down, so that no peer hears a farewell.
    fn power_host(&mut self, host: &Host, power: Power) -> String {
        let nodes: Vec<_> = host.devices.iter().map(|device| device.node).collect();
        let had_power = self.set_power(&nodes, power);
        outcome(&host.name, had_power, power, ["down", "back"])
    }

    /// Returns whether the nodes had power.
    fn set_power(&mut self, nodes: &[NodeId], power: Power) -> bool {
        let had_power = self.fabric.view().has_power(nodes[0]);
        for &id in nodes {
            self.fabric.set_power(id, self.topology.node(id), power == Power::Up, Instant::now());
        }
        if power == Power::Down {
            self.cut_off(nodes);
        }
        had_power
    }

    fn cut_off(&mut self, nodes: &[NodeId]) {
        let (view, mut closed) = (self.fabric.view(), Vec::new());
        for (id, session) in self.sessions.iter() {
            let node = match session.role {
                Role::Command | Role::Capture | Role::Netdev(_) => None,
                Role::Verbs(client) => self.clients.node_of(client),
                Role::Umad(port, _) | Role::Issm(port) => Some(view.port(port).node),
                Role::Channel { host, .. } => self.hosts.get(host).map(|host| host.devices[0].node),
            };
            match session.role {
                _ if node.is_none_or(|node| !nodes.contains(&node)) => {}
                // It may be in the middle of a copy, so it counts as alive until it closes the device.
                Role::Verbs(_) => session.connection.hang_up(),
                _ => closed.push(id),
            }
        }
        closed.into_iter().for_each(|id| self.close(id, None));
    }

    fn restore(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for cable in self.faulty_cables() {
            lines.push(self.change_cable(cable, LinkChange::Up, 0, 0));
        }
        for id in self.switches_with(Power::Down) {
            lines.push(self.power_switch(id, Power::Up));
        }
        for host in self.hosts_with(Power::Down) {
            lines.push(self.power_host(&host, Power::Up));
        }
        if self.management.is_stopped() {
            self.management.set_stopped(false);
            lines.push("the subnet manager is started".to_owned());
        }
        lines.push("the fabric has no fault".to_owned());
        lines
    }

    pub(crate) fn faults(&self) -> Faults {
        let view = self.fabric.view();
        let describe = |cable| {
            let Damage { is_unplugged, limit, loss } = self.fabric.damage(cable);
            CableFault {
                ends: self.ends(cable),
                down: is_unplugged,
                flapping: self.scenarios.is_flapping(cable),
                degraded_to: limit.map(|rate| rate.to_string()),
                loss: rounded(loss),
            }
        };
        Faults {
            cables: self.faulty_cables().into_iter().map(describe).collect(),
            switches_down: self.switches_with(Power::Down).into_iter().map(|id| view.node_name(id)).collect(),
            hosts_down: self.hosts_with(Power::Down).into_iter().map(|host| host.name).collect(),
            managers: self.management.seats().map(|port| view.node_name(view.port(port).node)).collect(),
            manager_stopped: self.management.is_stopped(),
            steps_waiting: self.scenarios.steps_waiting(),
        }
    }

    fn ends(&self, cable: PortId) -> [String; 2] {
        let view = self.fabric.view();
        [cable, view.peer(cable).unwrap_or(cable)].map(|end| view.name(end))
    }

    fn cable_name(&self, cable: PortId) -> String {
        let [near, far] = self.ends(cable);
        format!("the cable from {near} to {far}")
    }
}

fn outcome(name: &str, was_up: bool, power: Power, words: [&str; 2]) -> String {
    match (power, was_up) {
        (Power::Up, true) => format!("{name} is up already"),
        (Power::Down, false) => format!("{name} is {} already", words[0]),
        _ => format!("{name} is {}", words[power as usize]),
    }
}

/// A share of packets is shown to this many parts, which hides the error of its stored form.
const PARTS: f64 = 1e8;

pub(crate) fn rounded(share: f64) -> f64 {
    (share * PARTS).round() / PARTS
}

pub fn percent(share: f64) -> String {
    format!("{}%", (share * PARTS).round() / (PARTS / 100.0))
}
