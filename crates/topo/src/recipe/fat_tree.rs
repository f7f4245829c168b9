//! Fat trees. A switch's uplinks are spread evenly over the switches above it, and only leaves may have
//! fewer cables up than down. Low ports face down and high ports face up.

use softib_wire::{Rate, Speed};

use super::RecipeError;
use super::hardware::Generation;
use super::options::Options;
use crate::graph::{MAX_LIDS, MAX_NODE_PORTS, MAX_PORTS};
use crate::{End, NodeId, Topology};

pub(super) const KEYS: &[&str] =
    &["hosts", "radix", "levels", "hosts-per-leaf", "oversubscription", "rate", "width", "rails", "ports"];

const MAX_RADIX: usize = MAX_NODE_PORTS as usize;
const MAX_RAILS: usize = 32;
const DEFAULT_HOSTS: usize = 16;
const DEFAULT_HOSTS_PER_LEAF: usize = 4;

/// One scalable unit of a DGX SuperPOD.
const UNIT_HOSTS: usize = 32;
const UNIT_RAILS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// All of a host's cables go to one leaf.
    ByHost,
    /// Each rail has leaves of its own, so that the same devices of neighbouring hosts are one switch apart.
    ByRail,
}

pub(super) fn build(layout: Layout, options: &Options) -> Result<Topology, RecipeError> {
    let request = Request::read(layout, options)?;
    let shape = request.plan().map_err(|obstacle| request.explain(obstacle))?;
    Ok(request.cable(&shape))
}

#[derive(Clone, Copy)]
struct Request {
    layout: Layout,
    /// A leaf's cables down for each one up.
    oversubscription: f64,
    hosts: usize,
    radix: usize,
    levels: Option<usize>,
    hosts_per_leaf: Option<usize>,
    rails: usize,
    ports: usize,
    rate: Rate,
}

/// Leaves form pods, each with its own spines. Below three levels there is one pod. The spines in
/// the same place in every pod form a plane, with its own cores.
struct Shape {
    hosts_per_leaf: usize,
    leaves: usize,
    leaves_per_pod: usize,
    spines: Fan,
    cores: Fan,
}

/// How a group of switches is joined to the level above: each has `cables` to each of `switches`.
#[derive(Clone, Copy, Default)]
struct Fan {
    switches: usize,
    cables: usize,
}

enum Obstacle {
    /// A leaf's hosts leave too few ports for its uplinks.
    CrowdedLeaf,
    TooManyHosts,
    TooManyLids(usize),
    TooManyPorts(usize),
}

impl Fan {
    /// The fewest switches, with `room` ports facing down, that carry `load` cables from each of
    /// `group` switches with `spare` ports facing up.
    fn fewest(group: usize, load: usize, spare: usize, room: usize) -> Option<Fan> {
        (1..=load)
            .map(|switches| Fan { switches, cables: load.div_ceil(switches) })
            .find(|fan| fan.switches * fan.cables <= spare && group * fan.cables <= room)
    }
}

impl Shape {
    fn pods(&self) -> usize {
        self.leaves.div_ceil(self.leaves_per_pod)
    }

    fn switches(&self) -> usize {
        self.leaves + self.spines.switches * (self.pods() + self.cores.switches)
    }
}

impl Request {
    fn read(layout: Layout, options: &Options) -> Result<Self, RecipeError> {
        let (usual_speed, usual_hosts, usual_rails) = match layout {
            Layout::ByHost => (Speed::Edr, DEFAULT_HOSTS, 1),
            Layout::ByRail => (Speed::Ndr, UNIT_HOSTS, UNIT_RAILS),
        };
        let (rate, hosts) = (options.rate(usual_speed)?, options.hosts()?);
        let mut request = Self {
            layout,
            oversubscription: options.ratio("oversubscription")?.unwrap_or(1.0),
            hosts: hosts.unwrap_or(usual_hosts),
            radix: options.number("radix", 2..=MAX_RADIX)?.unwrap_or(Generation::of(rate.speed).radix),
            levels: options.number("levels", 1..=3)?,
            hosts_per_leaf: options.number("hosts-per-leaf", 1..=MAX_RADIX)?,
            rails: options.number("rails", 1..=MAX_RAILS)?.unwrap_or(usual_rails),
            ports: options.number("ports", 1..=2)?.unwrap_or(1),
            rate,
        };
        // A recipe that gives no size is the default fabric with something changed.
        let unsized_tree = layout == Layout::ByHost && hosts.is_none() && request.levels != Some(1);
        if unsized_tree && request.leaf_capacity() >= DEFAULT_HOSTS_PER_LEAF {
            request.hosts_per_leaf.get_or_insert(DEFAULT_HOSTS_PER_LEAF);
        }
        Ok(request)
    }

    fn cables_per_host(&self) -> usize {
        self.rails * self.ports
    }

    /// The leaves that one host's cables are spread over.
    fn leaves_per_host(&self) -> usize {
        if self.layout == Layout::ByRail { self.rails } else { 1 }
    }

    /// One host's cables on one leaf.
    fn cables_per_leaf(&self) -> usize {
        self.cables_per_host() / self.leaves_per_host()
    }

    fn uplinks_for(&self, cables: usize) -> usize {
        // The margin keeps a ratio such as 4:3 from rounding a whole number up.
        (cables as f64 / self.oversubscription - 1e-9).ceil() as usize
    }

    /// The most cables to hosts that a leaf can have and still have room for their uplinks.
    fn leaf_room(&self) -> usize {
        (1..self.radix).rev().find(|&down| down + self.uplinks_for(down) <= self.radix).unwrap_or(0)
    }

    fn leaf_capacity(&self) -> usize {
        self.leaf_room() / self.cables_per_leaf()
    }

    fn plan(&self) -> Result<Shape, Obstacle> {
        let shape = self.shape()?;
        let host_ports = self.hosts * self.cables_per_host();
        match (host_ports + shape.switches(), host_ports + shape.switches() * self.radix) {
            (lids, _) if lids > MAX_LIDS => Err(Obstacle::TooManyLids(lids)),
            (_, ports) if ports > MAX_PORTS => Err(Obstacle::TooManyPorts(ports)),
            _ => Ok(shape),
        }
    }

    /// The shape with the fewest levels, and then the fewest switches.
    fn shape(&self) -> Result<Shape, Obstacle> {
        let Self { hosts, radix, .. } = *self;
        let allows = |levels| self.levels.is_none_or(|wanted| wanted == levels);
        let one_pod = |hosts_per_leaf, leaves, spines| Shape {
            hosts_per_leaf,
            leaves,
            leaves_per_pod: leaves,
            spines,
            cores: Fan::default(),
        };
        let one_leaf = hosts * self.cables_per_host() <= radix
            && hosts <= self.hosts_per_leaf.unwrap_or(hosts)
            && self.leaves_per_host() == 1;
        if one_leaf && allows(1) {
            return Ok(one_pod(hosts, 1, Fan::default()));
        }
        if self.levels == Some(1) {
            return Err(Obstacle::TooManyHosts);
        }

        let hosts_per_leaf = self.wanted_per_leaf();
        if hosts_per_leaf > self.leaf_capacity() {
            return Err(Obstacle::CrowdedLeaf);
        }
        let leaves = hosts.div_ceil(hosts_per_leaf) * self.leaves_per_host();
        let down = hosts_per_leaf * self.cables_per_leaf();
        let (leaf_load, spare) = (self.uplinks_for(down), radix - down);
        if let Some(spines) = Fan::fewest(leaves, leaf_load, spare, radix).filter(|_| allows(2)) {
            return Ok(one_pod(hosts_per_leaf, leaves, spines));
        }

        // Cores are of use only between pods, so make two if there are leaves enough. Of equal
        // shapes the first is kept: it has the largest pods, and so the shortest paths.
        let largest_pod = (leaves - 1).clamp(1, radix / 2);
        let three_levels = (1..=largest_pod).rev().filter(|_| allows(3)).filter_map(|leaves_per_pod| {
            let spines = Fan::fewest(leaves_per_pod, leaf_load, spare, radix / 2)?;
            let spine_load = leaves_per_pod * spines.cables;
            let cores = Fan::fewest(leaves.div_ceil(leaves_per_pod), spine_load, radix - spine_load, radix)?;
            Some(Shape { hosts_per_leaf, leaves, leaves_per_pod, spines, cores })
        });
        three_levels.min_by_key(Shape::switches).ok_or(Obstacle::TooManyHosts)
    }

    fn wanted_per_leaf(&self) -> usize {
        self.hosts_per_leaf.unwrap_or(self.leaf_capacity()).clamp(1, self.hosts)
    }

    /// The error for an obstacle, with single changes to the recipe that have each been found to work.
    fn explain(&self, obstacle: Obstacle) -> RecipeError {
        let Self { hosts, radix, .. } = *self;
        let cause = match obstacle {
            Obstacle::CrowdedLeaf => format!(
                "a leaf would have {} cables to hosts, and beside their uplinks a leaf of radix {radix} has room for {}",
                self.wanted_per_leaf() * self.cables_per_leaf(),
                self.leaf_room()
            ),
            Obstacle::TooManyHosts => {
                let levels = ["one switch", "two levels", "three levels"][self.levels.unwrap_or(3) - 1];
                format!("{hosts} hosts do not fit on {levels} of radix {radix}")
            }
            Obstacle::TooManyLids(lids) => format!("it needs {lids} LIDs, and a subnet has {MAX_LIDS}"),
            Obstacle::TooManyPorts(ports) => format!("it has {ports} ports, and the limit is {MAX_PORTS}"),
        };

        let works = |request: Request| request.plan().is_ok();
        let changes = [
            ("levels", (1..=3).find(|&levels| works(Self { levels: Some(levels), ..*self }))),
            ("radix", (radix..=MAX_RADIX).find(|&radix| works(Self { radix, ..*self }))),
            (
                "hosts-per-leaf",
                Some(self.leaf_capacity())
                    .filter(|&n| n > 0 && works(Self { hosts_per_leaf: Some(n), ..*self })),
            ),
            ("hosts", self.most_hosts().filter(|_| !matches!(obstacle, Obstacle::CrowdedLeaf))),
        ];
        let changes: Vec<_> =
            changes.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect();
        let remedy = if changes.is_empty() {
            "use fewer hosts, rails or ports, or a larger radix".to_owned()
        } else {
            format!("it would work with {}", changes.join(" or "))
        };
        RecipeError::Unbuildable { cause, remedy }
    }

    /// A number of hosts that can be built, where one more cannot.
    fn most_hosts(&self) -> Option<usize> {
        let (mut fits, mut fails) = (0, self.hosts);
        while fails - fits > 1 {
            let hosts = fits.midpoint(fails);
            match (Self { hosts, ..*self }).plan() {
                Ok(_) => fits = hosts,
                Err(_) => fails = hosts,
            }
        }
        (fits > 0).then_some(fits)
    }

    fn cable(&self, shape: &Shape) -> Topology {
        let generation = Generation::of(self.rate.speed);
        let mut topology = Topology::default();
        let mut level = |role, level, count: usize| -> Vec<NodeId> {
            (1..=count).map(|n| topology.add(generation.switch(role, level, n, self.radix as u8))).collect()
        };
        let planes = shape.spines.switches;
        let leaves = level("leaf", 1, shape.leaves);
        let spines = level("spine", 2, planes * shape.pods());
        let cores = level("core", 3, planes * shape.cores.switches);

        for host in 0..self.hosts {
            let (unit, place) = (host / shape.hosts_per_leaf, host % shape.hosts_per_leaf);
            for rail in 0..self.rails {
                let adapter = topology.add(generation.adapter(host + 1, rail, self.ports as u8));
                let (leaf, before) = match self.layout {
                    Layout::ByHost => (leaves[unit], (place * self.rails + rail) * self.ports),
                    Layout::ByRail => (leaves[unit * self.rails + rail], place * self.ports),
                };
                for port in 1..=self.ports {
                    self.connect(&mut topology, (adapter, port), (leaf, before + port));
                }
            }
        }
        // Pods are filled rail by rail, so that traffic within a rail stays below the cores where it can.
        let rails = self.leaves_per_host();
        let leaves: Vec<_> =
            (0..rails).flat_map(|rail| leaves.iter().copied().skip(rail).step_by(rails)).collect();
        for (pod, leaves) in leaves.chunks(shape.leaves_per_pod).enumerate() {
            self.join(&mut topology, leaves, &spines[pod * planes..][..planes], shape.spines.cables);
        }
        for (plane, cores) in cores.chunks(shape.cores.switches.max(1)).enumerate() {
            let spines: Vec<_> = spines.iter().copied().skip(plane).step_by(planes).collect();
            self.join(&mut topology, &spines, cores, shape.cores.cables);
        }
        topology
    }

    /// Runs `cables` cables from each lower switch to each upper one.
    fn join(&self, topology: &mut Topology, lower: &[NodeId], upper: &[NodeId], cables: usize) {
        let below_uplinks = self.radix - upper.len() * cables;
        for (i, &low) in lower.iter().enumerate() {
            for (j, &high) in upper.iter().enumerate() {
                for cable in 1..=cables {
                    self.connect(
                        topology,
                        (low, below_uplinks + j * cables + cable),
                        (high, i * cables + cable),
                    );
                }
            }
        }
    }

    fn connect(&self, topology: &mut Topology, a: (NodeId, usize), b: (NodeId, usize)) {
        let end = |(node, port)| End { node, port: port as u8 };
        topology.connect(end(a), end(b), self.rate).expect("a shape gives each cable its own ports");
    }
}
