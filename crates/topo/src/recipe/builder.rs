//! What the recipes other than fat trees share: their common keys, and cabling to the next free port.

use softib_wire::Speed;

use super::hardware::Generation;
use super::options::{Options, Rates};
use super::{RecipeError, past_limits};
use crate::graph::MAX_NODE_PORTS;
use crate::{End, NodeId, Topology};

pub(super) struct Builder {
    pub radix: usize,
    rates: Rates,
    generation: Generation,
    topology: Topology,
    /// By switch: how many ports are in use. They are always the lowest-numbered.
    used: Vec<u8>,
    hosts: usize,
}

impl Builder {
    /// Reads the rates and `radix`.
    pub fn new(options: &Options, usual_speed: Speed, least_radix: usize) -> Result<Self, RecipeError> {
        let rates = options.rates(usual_speed)?;
        let generation = Generation::for_rates(rates);
        let radix = options.number("radix", least_radix..=MAX_NODE_PORTS.into())?.unwrap_or(generation.radix);
        Ok(Self { radix, rates, generation, topology: Topology::default(), used: Vec::new(), hosts: 0 })
    }

    /// Refuses a fabric that is past the limits, before any of it is made.
    pub fn check_size(&self, switches: usize, hosts: usize) -> Result<(), RecipeError> {
        let (lids, ports) =
            (switches.saturating_add(hosts), switches.saturating_mul(self.radix).saturating_add(hosts));
        let Some(cause) = past_limits(lids, ports) else { return Ok(()) };
        Err(RecipeError::Unbuildable { cause, remedy: "use fewer hosts or switches".to_owned() })
    }

    /// Refuses switches that need more ports than they have.
    pub fn check_ports(&self, hosts: usize, trunks: usize) -> Result<(), RecipeError> {
        let (needed, radix) = (hosts + trunks, self.radix);
        if needed <= radix {
            return Ok(());
        }
        let cause = format!(
            "a switch would have {hosts} cables to hosts and {trunks} to switches, and has {radix} ports"
        );
        let remedy = match needed <= MAX_NODE_PORTS.into() {
            true => format!("it would work with radix={needed}"),
            false => "use fewer hosts on a switch, or fewer cables".to_owned(),
        };
        Err(RecipeError::Unbuildable { cause, remedy })
    }

    /// Adds `count` switches. All switches must be added before any host.
    pub fn switches(&mut self, role: &str, level: u8, count: usize) -> Vec<NodeId> {
        self.used.resize(self.used.len() + count, 0);
        (1..=count)
            .map(|n| self.topology.add(self.generation.switch(role, level, n, self.radix as u8)))
            .collect()
    }

    /// Spreads the hosts as evenly as can be, in order. They are numbered on from any earlier ones.
    pub fn attach_hosts(&mut self, switches: &[NodeId], hosts: usize) {
        let mut numbers = self.hosts + 1..;
        self.hosts += hosts;
        for (&switch, count) in switches.iter().zip(shares(hosts, switches.len())) {
            for number in numbers.by_ref().take(count) {
                let adapter = self.topology.add(self.generation.adapter(number, 0, 1));
                let free = self.next_port(switch);
                self.connect(End { node: adapter, port: 1 }, free);
            }
        }
    }

    /// Adds a router with a port on each of these switches.
    pub fn attach_router(&mut self, number: usize, switches: &[NodeId]) {
        let node = self.topology.add_router(self.generation.router(number, switches.len() as u8));
        for (&switch, port) in switches.iter().zip(1..=u8::MAX) {
            let free = self.next_port(switch);
            self.connect(End { node, port }, free);
        }
    }

    pub fn join(&mut self, a: NodeId, b: NodeId, cables: usize) {
        for _ in 0..cables {
            let (a, b) = (self.next_port(a), self.next_port(b));
            self.connect(a, b);
        }
    }

    pub fn finish(self) -> Topology {
        self.topology
    }

    fn next_port(&mut self, node: NodeId) -> End {
        self.used[node.index()] += 1;
        End { node, port: self.used[node.index()] }
    }

    fn connect(&mut self, a: End, b: End) {
        let rate = if self.topology.is_switch(a.node) { self.rates.uplink } else { self.rates.host };
        self.topology.connect(a, b, rate).expect("a recipe counts its ports before it cables them");
    }
}

/// Divides `total` into `parts` shares that differ by at most one, the larger first.
pub(super) fn shares(total: usize, parts: usize) -> impl Iterator<Item = usize> {
    (0..parts).map(move |part| total / parts + usize::from(part < total % parts))
}

/// Cuts `items` into `parts` runs of nearly equal length.
pub(super) fn runs<T>(mut items: &[T], parts: usize) -> Vec<&[T]> {
    shares(items.len(), parts).filter_map(|length| items.split_off(..length)).collect()
}

pub(super) fn too_many(hosts: usize, most: usize, what: &str) -> RecipeError {
    let remedy = format!("it would work with hosts={most}, or perhaps a larger radix");
    RecipeError::Unbuildable { cause: format!("{hosts} hosts do not fit on {what}"), remedy }
}
