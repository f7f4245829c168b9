//! Unicast routes: which tables a sweep settles on, and which of their blocks the switches lack.

use softib_route::{Engine, Report, Router, Silent, Tables, TrunkChange, check};
use softib_topo::{End, NodeId, Topology};
use softib_wire::smp::{Data, LinearForwardingBlock as Block};
use softib_wire::{Lid, PortState};

use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Config, Error};

/// What a switch's linear forwarding table holds.
#[derive(Default)]
pub(crate) struct HeldRoutes {
    source: Source,
    /// By block, whether the switch is known to hold what the source says. After
    /// [`compare`], the source is the plan's own table.
    is_held: Vec<bool>,
}

#[derive(Default)]
enum Source {
    #[default]
    Nothing,
    /// This switch's table in the previous plan.
    Previous(NodeId),
    Read(Vec<u8>),
}

impl HeldRoutes {
    pub fn inherited(&self, previous_id: NodeId) -> Self {
        Self { source: Source::Previous(previous_id), is_held: self.is_held.clone() }
    }

    /// Takes in a block that was read. Entries above `top` have no effect, whatever they hold.
    pub fn record(&mut self, number: u16, data: &Data, top: Lid) {
        let Source::Read(table) = &mut self.source else { return };
        let first = usize::from(number) * Block::LEN;
        let acting = (usize::from(top.0) + 1 - first).min(Block::LEN);
        table[first..][..acting].copy_from_slice(&data[..acting]);
        self.is_held[usize::from(number)] = data[acting..].iter().all(|&port| port == Block::NO_PORT);
    }

    pub fn confirm(&mut self, number: u16) {
        self.is_held[usize::from(number)] = true;
    }

    pub fn missing(&self) -> impl Iterator<Item = u16> {
        (0..).zip(&self.is_held).filter(|(_, is_held)| !**is_held).map(|(number, _)| number)
    }

    fn table<'a>(&'a self, previous: Option<&'a Plan>) -> Option<&'a [u8]> {
        match &self.source {
            Source::Nothing => None,
            Source::Previous(id) => Some(previous?.tables.of(*id)),
            Source::Read(table) => Some(table),
        }
    }
}

pub(crate) fn block(table: &[u8], number: u16) -> Data {
    let entries = table.chunks(Block::LEN).nth(number.into()).unwrap_or_default();
    let mut ports = [Block::NO_PORT; Block::LEN];
    ports[..entries.len()].copy_from_slice(entries);
    ports
}

fn block_count(top: Lid) -> u16 {
    top.0 / Block::LEN as u16 + 1
}

/// Whether data may be passing through a switch.
pub(crate) fn is_in_use(survey: &Survey, switch: End) -> bool {
    survey.ports_behind(switch).skip(1).any(|end| survey.port(end).is_in(PortState::Active))
}

/// Asks for the table of a switch that another manager has put to use.
pub(crate) fn read(survey: &mut Survey, end: End, requests: &mut Vec<Request>) {
    let switch = survey.switch(end.node);
    let top = switch.info.linear_fdb_top;
    if matches!(switch.routes.source, Source::Nothing) && top.is_unicast() && is_in_use(survey, end) {
        requests.extend((0..block_count(top)).map(|number| Request { end, task: Task::GetRoutes(number) }));
        survey.switch_mut(end.node).routes = HeldRoutes {
            source: Source::Read(vec![Block::NO_PORT; usize::from(top.0) + 1]),
            is_held: vec![false; block_count(top).into()],
        };
    }
}

/// Chooses tables that pass the check, and that differ as little as possible from those that the switches hold. Only a
/// link between switches that is new or has changed its rate moves working routes.
pub(crate) fn choose(
    survey: &Survey,
    topology: &Topology,
    owners: &[Option<End>],
    previous: Option<&Plan>,
    config: &Config,
) -> Result<Tables, Error> {
    if let Some(given) = config.given_tables.as_ref().and_then(|given| given.for_found(topology)) {
        return Ok(given);
    }
    let (engine, roots) = (config.engine, config.roots.among(topology));
    let router = Router { engine, vls: 1, progress: &Silent };
    let held = |switch: NodeId| survey.switch(switch).routes.table(previous);
    // minhop's routes between spines close a loop on nearly every tree, but carry no data.
    let passes = |report: &Report, tables: &Tables| {
        let is_excused = || {
            tables.engine() == Engine::MinHop
                && softib_route::survey(topology, tables, &Silent).credit_loop.is_none()
        };
        report.first_lost.is_none() && (report.credit_loop.is_none() || is_excused())
    };
    let is_sound = |tables: &Tables| passes(&check(topology, tables), tables);
    let change = trunk_change(survey, topology, previous);
    if survey.switches().any(|end| held(end.node).is_some()) && change != TrunkChange::Faster {
        // Another manager's tables stay as they are, unless the operator has named an engine or roots.
        let is_foreign = previous.map_or(engine, |plan| plan.tables.engine()) == Engine::Auto;
        if is_foreign && roots.is_empty() && change == TrunkChange::None {
            let kept = Tables::from_fn(topology, |switch| {
                let entries = held(switch).unwrap_or_default().iter().zip(owners);
                entries.map(|(&port, owner)| owner.map_or(Block::NO_PORT, |_| port)).collect()
            });
            if is_sound(&kept) {
                return Ok(kept);
            }
        }
        let mended = match change {
            TrunkChange::Slower => router.rebalance(&roots, topology, held)?,
            _ => router.reroute_below(&roots, topology, held)?,
        };
        if is_sound(&mended) {
            return Ok(mended);
        }
    }
    let tables = router.reroute_below(&roots, topology, |_| None)?;
    let report = check(topology, &tables);
    if passes(&report, &tables) { Ok(tables) } else { Err(Error::UnsoundTables(report.to_string())) }
}

/// A copy of each switch's table, which is empty if the switch is not in use.
pub(crate) fn held(survey: &Survey, previous: Option<&Plan>) -> Vec<(End, Vec<u8>)> {
    let table = |end: End| survey.switch(end.node).routes.table(previous).unwrap_or_default().to_vec();
    survey.switches().map(|end| (end, table(end))).collect()
}

fn trunk_change(survey: &Survey, topology: &Topology, previous: Option<&Plan>) -> TrunkChange {
    previous.map_or(TrunkChange::None, |plan| {
        TrunkChange::of(topology, |end| {
            Some(plan.topology.port(plan.survey.counterpart(survey, end)?).link?.rate)
        })
    })
}

/// Works out which blocks of `tables` each switch holds already.
pub(crate) fn compare(survey: &mut Survey, tables: &Tables, previous: Option<&Plan>) {
    for id in (0..survey.nodes.len() as u32).map(NodeId) {
        let Some(switch) = &mut survey.nodes[id.index()].switch else { continue };
        let held = switch.routes.table(previous).unwrap_or_default();
        let is_held = |number: u16| {
            switch.routes.is_held.get(usize::from(number)) == Some(&true)
                && block(held, number) == block(tables.of(id), number)
        };
        let is_held = (0..block_count(tables.top())).map(is_held).collect();
        switch.routes = HeldRoutes { source: Source::Nothing, is_held };
    }
}
