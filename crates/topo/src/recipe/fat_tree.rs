//! Fat trees. A switch's uplinks are spread evenly over the switches above it, and only leaves may have
//! less bandwidth up than down. Low ports face down and high ports face up.
//!
//! A switch that splits its ports gives each two numbers. A link of two lanes takes one, and a wider link takes both
//! and goes by the first.

use softib_wire::{Rate, Speed, Width};

use super::hardware::Generation;
use super::options::{Options, Rates};
use super::{RecipeError, past_limits};
use crate::graph::MAX_NODE_PORTS;
use crate::{End, NodeId, Topology, count};

pub(super) const KEYS: &[&str] = &[
    "hosts",
    "radix",
    "levels",
    "hosts-per-leaf",
    "oversubscription",
    "rails",
    "ports",
    "split",
    "managers",
];

const MAX_RADIX: usize = MAX_NODE_PORTS as usize;
const MAX_RAILS: usize = 32;
const MAX_MANAGERS: usize = 64;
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
    request.cable(&shape)
}

#[derive(Clone, Copy)]
struct Request {
    layout: Layout,
    /// A leaf's bandwidth down, over its bandwidth up.
    oversubscription: f64,
    hosts: usize,
    /// Whole ports.
    radix: usize,
    levels: Option<usize>,
    hosts_per_leaf: Option<usize>,
    rails: usize,
    ports: usize,
    rates: Rates,
    is_split: bool,
    managers: usize,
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
    PastLimits(String),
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
        let (rates, hosts) = (options.rates(usual_speed)?, options.hosts()?);
        let mut request = Self {
            layout,
            oversubscription: options.ratio("oversubscription")?.unwrap_or(1.0),
            hosts: hosts.unwrap_or(usual_hosts),
            radix: options.number("radix", 2..=MAX_RADIX)?.unwrap_or(Generation::for_rates(rates).radix),
            levels: options.number("levels", 1..=3)?,
            hosts_per_leaf: options.number("hosts-per-leaf", 1..=MAX_RADIX)?,
            rails: options.number("rails", 1..=MAX_RAILS)?.unwrap_or(usual_rails),
            ports: options.number("ports", 1..=2)?.unwrap_or(1),
            rates,
            is_split: false,
            managers: options.number("managers", 0..=MAX_MANAGERS)?.unwrap_or(0),
        };
        request.is_split = match (options.choice("split", &["yes", "no"])?, request.check_split()) {
            (Some("yes"), possible) => possible.map(|()| true)?,
            (None, Ok(())) => rates.host.width != rates.uplink.width,
            _ => false,
        };
        // A recipe that gives no size is the default fabric with something changed.
        let unsized_tree = layout == Layout::ByHost && hosts.is_none() && request.levels != Some(1);
        if unsized_tree && request.leaf_capacity() >= DEFAULT_HOSTS_PER_LEAF {
            request.hosts_per_leaf.get_or_insert(DEFAULT_HOSTS_PER_LEAF);
        }
        Ok(request)
    }

    fn check_split(&self) -> Result<(), RecipeError> {
        let (cause, remedy) = if self.rates.fastest() < Speed::Hdr {
            ("only switches from HDR on split their ports".to_owned(), "leave out split".to_owned())
        } else if self.rates.host.width.min(self.rates.uplink.width) > Width::X2 {
            (
                "no link has two lanes, so none fits half a port".to_owned(),
                "give a rate such as host-rate=2xHDR".to_owned(),
            )
        } else if 2 * self.radix > MAX_RADIX {
            let cause =
                format!("split ports would have {} numbers, and a switch has {MAX_RADIX}", 2 * self.radix);
            (cause, format!("it would work with radix={}", MAX_RADIX / 2))
        } else {
            return Ok(());
        };
        Err(RecipeError::Unbuildable { cause, remedy })
    }

    /// How many links of this rate a whole port takes.
    fn per_port(&self, rate: Rate) -> usize {
        if self.is_split && rate.width <= Width::X2 { 2 } else { 1 }
    }

    /// How many links to other switches a switch has room for. Spines and cores have this many port numbers.
    fn trunk_radix(&self) -> usize {
        self.radix * self.per_port(self.rates.uplink)
    }

    /// The numbers that each of a leaf's ports has.
    fn leaf_numbers(&self) -> usize {
        1 + usize::from(self.is_split)
    }

    /// The number of the port that a leaf's link has, by its place from 1 among links of its rate that fill the leaf.
    fn leaf_port(&self, place: usize, rate: Rate) -> usize {
        (place - 1) * self.leaf_numbers() / self.per_port(rate) + 1
    }

    /// How many uplinks a leaf has room for beside `down` links to hosts, if it has room for those.
    fn spare(&self, down: usize) -> Option<usize> {
        let [hosts, uplinks] = [self.rates.host, self.rates.uplink].map(|rate| self.per_port(rate));
        if hosts == uplinks {
            return self.trunk_radix().checked_sub(down);
        }
        // The two ports of a twin-port cage are both split or both whole.
        let cage = if self.rates.fastest() >= Speed::Ndr { 2 } else { 1 };
        Some(self.radix.checked_sub(down.div_ceil(hosts).next_multiple_of(cage))? * uplinks)
    }

    /// The most links to hosts that leave a leaf room for the `uplinks` that it then needs.
    fn most_down(&self, uplinks: impl Fn(usize) -> usize) -> usize {
        (1..=2 * self.radix).rev().find(|&down| self.spare(down) >= Some(uplinks(down))).unwrap_or(0)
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
        let ratio = self.rates.host.data_gbps() / self.rates.uplink.data_gbps();
        // The margin keeps a ratio such as 4:3 from rounding a whole number up.
        (cables as f64 * ratio / self.oversubscription - 1e-9).ceil() as usize
    }

    /// The most cables to hosts that a leaf can have and still have room for their uplinks.
    fn leaf_room(&self) -> usize {
        self.most_down(|down| self.uplinks_for(down))
    }

    fn leaf_capacity(&self) -> usize {
        self.leaf_room() / self.cables_per_leaf()
    }

    fn plan(&self) -> Result<Shape, Obstacle> {
        let shape = self.shape()?;
        let host_ports = self.hosts * self.cables_per_host() + self.managers;
        let switch_ports = shape.switches() * self.radix * self.leaf_numbers();
        let excess = past_limits(host_ports + shape.switches(), host_ports + switch_ports);
        excess.map_or(Ok(shape), |cause| Err(Obstacle::PastLimits(cause)))
    }

    /// The shape with the fewest levels, and then the fewest switches.
    fn shape(&self) -> Result<Shape, Obstacle> {
        let (hosts, radix) = (self.hosts, self.trunk_radix());
        let allows = |levels| self.levels.is_none_or(|wanted| wanted == levels);
        let one_pod = |hosts_per_leaf, leaves, spines| Shape {
            hosts_per_leaf,
            leaves,
            leaves_per_pod: leaves,
            spines,
            cores: Fan::default(),
        };
        let one_leaf = self.spare(hosts * self.cables_per_host()).is_some()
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
        let (leaf_load, spare) = (self.uplinks_for(down), self.spare(down).unwrap_or(0));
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
            Obstacle::PastLimits(ref cause) => cause.clone(),
        };

        let works = |request: Request| request.plan().is_ok();
        let changes = [
            ("levels", (1..=3).find(|&levels| works(Self { levels: Some(levels), ..*self }))),
            (
                "radix",
                (radix..=MAX_RADIX / self.leaf_numbers()).find(|&radix| works(Self { radix, ..*self })),
            ),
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

    fn cable(&self, shape: &Shape) -> Result<Topology, RecipeError> {
        let generation = Generation::for_rates(self.rates);
        let mut topology = Topology::default();
        let mut level = |role, level, count: usize| -> Vec<NodeId> {
            let ports = if level == 1 { self.radix * self.leaf_numbers() } else { self.trunk_radix() };
            (1..=count).map(|n| topology.add(generation.switch(role, level, n, ports as u8))).collect()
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
                    self.attach(&mut topology, (adapter, port), (leaf, before + port));
                }
            }
        }
        self.add_managers(&mut topology, &leaves, shape.spines)?;
        // Pods are filled rail by rail, so that traffic within a rail stays below the cores where it can.
        let rails = self.leaves_per_host();
        let leaves: Vec<_> =
            (0..rails).flat_map(|rail| leaves.iter().copied().skip(rail).step_by(rails)).collect();
        for (pod, leaves) in leaves.chunks(shape.leaves_per_pod).enumerate() {
            let port = |place| self.leaf_port(place, self.rates.uplink);
            self.join(&mut topology, leaves, &spines[pod * planes..][..planes], shape.spines.cables, port);
        }
        for (plane, cores) in cores.chunks(shape.cores.switches.max(1)).enumerate() {
            let spines: Vec<_> = spines.iter().copied().skip(plane).step_by(planes).collect();
            self.join(&mut topology, &spines, cores, shape.cores.cables, |place| place);
        }
        Ok(topology)
    }

    /// Gives managers the ports that hosts have left free, on different leaves where it can, from the last leaf back.
    fn add_managers(
        &self,
        topology: &mut Topology,
        leaves: &[NodeId],
        uplinks: Fan,
    ) -> Result<(), RecipeError> {
        let room = self.most_down(|_| uplinks.switches * uplinks.cables);
        let used: Vec<_> =
            leaves.iter().rev().map(|&leaf| (leaf, topology.node(leaf).links().count())).collect();
        let round =
            |nth| used.iter().map(move |&(leaf, used)| (leaf, used + nth)).filter(move |it| it.1 <= room);
        let free: Vec<_> = (1..=room).flat_map(round).take(self.managers).collect();
        if free.len() < self.managers {
            return Err(RecipeError::Unbuildable {
                cause: format!("the leaves have {} for managers", count(free.len(), "free port")),
                remedy: "use fewer hosts, as a SuperPOD does, or a smaller hosts-per-leaf".to_owned(),
            });
        }
        for (number, place) in (1..).zip(free) {
            let adapter = topology.add(Generation::for_rates(self.rates).manager(number));
            self.attach(topology, (adapter, 1), place);
        }
        Ok(())
    }

    fn attach(&self, topology: &mut Topology, adapter: (NodeId, usize), (leaf, place): (NodeId, usize)) {
        connect(topology, adapter, (leaf, self.leaf_port(place, self.rates.host)), self.rates.host);
    }

    /// Runs `cables` cables from each lower switch to each upper one. `port` numbers the lower switch's places.
    fn join(
        &self,
        topology: &mut Topology,
        lower: &[NodeId],
        upper: &[NodeId],
        cables: usize,
        port: impl Fn(usize) -> usize,
    ) {
        let below_uplinks = self.trunk_radix() - upper.len() * cables;
        for (i, &low) in lower.iter().enumerate() {
            for (j, &high) in upper.iter().enumerate() {
                for cable in 1..=cables {
                    let up = port(below_uplinks + j * cables + cable);
                    connect(topology, (low, up), (high, i * cables + cable), self.rates.uplink);
                }
            }
        }
    }
}

fn connect(topology: &mut Topology, a: (NodeId, usize), b: (NodeId, usize), rate: Rate) {
    let end = |(node, port)| End { node, port: port as u8 };
    topology.connect(end(a), end(b), rate).expect("a shape gives each cable its own ports");
}
