//! The simulator beside theory and published hardware figures.

mod congestion;
mod files;
mod hardware;
mod patterns;
mod rates;
mod theory;

use softib_route::{Engine, Router, Silent, Tables};
use softib_sim::traffic::{self, Pattern, Placement, Ranks, Shape};
use softib_sim::{Fabric, Model, Outcome, Sampling, SimError, Summary, Workload, simulate};
use softib_topo::Topology;

/// What an EDR link carries in full packets.
const EDR_GBPS: f64 = 100.0 * 4096.0 / 4124.0;

struct Lab {
    topology: Topology,
    tables: Tables,
    model: Model,
    placement: Placement,
    seed: u64,
}

impl Lab {
    fn new(recipe: &str) -> Self {
        Self::routed(recipe, Engine::Auto, 1)
    }

    fn routed(recipe: &str, engine: Engine, vls: u8) -> Self {
        Self::on(softib_topo::build(recipe).unwrap(), engine, vls)
    }

    fn on(mut topology: Topology, engine: Engine, vls: u8) -> Self {
        topology.assign_lids();
        let tables = Router { engine, vls, progress: &Silent }.route(&topology).unwrap();
        Self { topology, tables, model: Model::default(), placement: Placement::default(), seed: 1 }
    }

    /// Takes words like `mtu=2048`.
    fn with(mut self, settings: &str) -> Self {
        for (name, value) in settings.split_whitespace().map(|word| word.split_once('=').unwrap()) {
            self.model.set(name, value).unwrap();
        }
        self
    }

    fn ranks(&self) -> Ranks<'_> {
        Ranks::place(&self.topology, &self.placement, self.seed).unwrap()
    }

    fn build(&self, pattern: &str, bytes: u64, messages: Option<usize>) -> Result<Workload, SimError> {
        let shape = Shape { bytes: Some(bytes), messages, mtu: self.model.mtu, seed: self.seed };
        Pattern::parse(pattern).unwrap()?.build(&self.ranks(), shape)
    }

    fn read(&self, file: &str) -> Result<Workload, SimError> {
        traffic::read(
            &softib_topo::Text::read(file.as_bytes().into(), traffic::LIMITS).unwrap(),
            &self.ranks(),
        )
    }

    fn run<'a>(&'a self, workload: &'a Workload) -> Result<Outcome<'a>, SimError> {
        simulate(
            Fabric { topology: &self.topology, tables: &self.tables, model: &self.model },
            workload,
            Sampling::On,
            &Silent,
        )
    }

    fn pattern(&self, pattern: &str, bytes: u64) -> Summary {
        self.run(&self.build(pattern, bytes, None).unwrap()).unwrap().summary()
    }

    fn file(&self, file: &str) -> Summary {
        self.run(&self.read(file).unwrap()).unwrap().summary()
    }

    /// A column of the table of flows.
    fn column(&self, workload: &Workload, name: &str) -> Vec<String> {
        let mut csv = Vec::new();
        self.run(workload).unwrap().write_flows("", &mut csv).unwrap();
        let index = Outcome::FLOW_COLUMNS.split(',').position(|column| column == name).unwrap();
        String::from_utf8(csv)
            .unwrap()
            .lines()
            .map(|line| line.split(',').nth(index).unwrap().to_owned())
            .collect()
    }

    fn figures(&self, file: &str, name: &str) -> Vec<f64> {
        self.column(&self.read(file).unwrap(), name).iter().map(|cell| cell.parse().unwrap()).collect()
    }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected, "{found} is not within {share} of {expected}");
}
