//! Error counters. Each has counted since an unknown time, so its value alone says little: what tells is that it has
//! saturated, that it rises, or that it is far above its peers'.

use std::collections::HashMap;

use softib_topo::health::{Counts, Health, PortHealth};
use softib_topo::{End, Hosts, Topology};
use softib_wire::PortCounter::{self, *};

use super::{locate, places, ports};
use crate::findings::{Findings, Kind, Severity};
use crate::words::{count, grouped};

/// These count bad signals on the port's own link.
const OF_LINK: [PortCounter; 5] =
    [SymbolErrors, RcvErrors, LinkErrorRecoveries, LocalLinkIntegrityErrors, ExcessiveBufferOverruns];
/// These count packets lost for a cause elsewhere, which is most often that some host has restarted.
const OF_OTHERS: [PortCounter; 6] = [
    RcvRemotePhysicalErrors,
    XmitDiscards,
    RcvSwitchRelayErrors,
    XmitConstraintErrors,
    RcvConstraintErrors,
    Vl15Dropped,
];
/// Plugging in a sound cable can leave fewer errors than this.
const FEW: u64 = 10;
/// Fewer packets lost for a cause elsewhere are not worth a note.
const FEW_LOST: u64 = 100;

/// One counter of one port.
struct Reading {
    counter: PortCounter,
    value: u64,
    /// How far it rose while ibdiagnet ran.
    during: u64,
    /// How far it has risen since an earlier run, if there is one.
    since: Option<u64>,
}

pub(super) fn find(found: &mut Findings, health: &Health, earlier: Option<&Health>) {
    let (topology, earlier) = (found.topology, earlier.filter(|earlier| earlier.has_counters()));
    let usual_downs = usual_downs(topology, health);
    for (end, port) in ports(topology, health) {
        let before = earlier.and_then(|earlier| earlier.counters(topology, end));
        let read = |counter| Reading::of(counter, port, before);
        let (of_link, downs, lost) = (OF_LINK.map(read), read(LinkDowned), OF_OTHERS.map(read));

        let errors = of_link.iter().fold(0, |sum: u64, it| sum.saturating_add(it.value));
        let is_faulty =
            of_link.iter().any(|it| it.is_saturated() || it.rose() || it.value >= FEW && it.since.is_none());
        let usual = usual_downs.get(&end).copied().unwrap_or(0);
        let is_odd = downs.value >= usual.saturating_mul(2).saturating_add(FEW);
        let flaps = downs.is_saturated() || downs.during > 0 || is_odd && downs.since != Some(0);
        let loses = lost.iter().any(|it| it.is_saturated() || it.counter == XmitDiscards && it.during > 0);
        let severity = match is_faulty || flaps || loses {
            true => Severity::Warning,
            false if errors > 0 || is_odd || downs.rose() => Severity::Note,
            false => continue,
        };

        let lost = lost.iter().filter(|it| it.value >= FEW_LOST || it.during > 0);
        let shown = of_link.iter().chain([&downs]).chain(lost).filter(|it| it.value > 0 || it.rose());
        let readings = Vec::from_iter(shown);
        let mut shown = Vec::from_iter(readings.iter().map(|it| it.describe())).join(", ");
        if is_odd && usual > 0 {
            shown += &format!("; links like it went down {}", count(usual, "time"));
        }
        let message = format!("{} has {shown}", locate(found, health, end));
        // Symbol errors are the surest sign of a bad cable, and errors that go on are the most urgent.
        let signs =
            [of_link[0].value > 0, of_link.iter().any(Reading::rose), errors > 0, flaps && errors == 0];
        let grade = signs.into_iter().fold(0, |grade, has| 2 * grade + u64::from(has));
        // It stays below 2^53, so that every reader of JSON keeps it exact.
        let rest = if errors > 0 { errors - of_link[0].value } else { downs.value };
        let weight = grade << 48 | of_link[0].value.min((1 << 24) - 1) << 24 | rest.min((1 << 24) - 1);
        found.add(severity, Kind::PortErrors, weight, &places(topology, end), message);
        readings.iter().for_each(|reading| found.measure(reading.counter, reading.value));
        if loses && !is_faulty && !flaps {
            found.advise(
                "clear the counters with `ibdiagnet --pc`, so that the next run shows whether they rise",
            );
        }
    }
    OF_OTHERS.into_iter().for_each(|counter| sum_up(found, health, earlier, counter));
}

/// One note for all the ports on which a counter of lost packets is high, or has risen far since the earlier run.
fn sum_up(found: &mut Findings, health: &Health, earlier: Option<&Health>, counter: PortCounter) {
    let topology = found.topology;
    let high = ports(topology, health).map(|(end, port)| {
        let reading = Reading::of(counter, port, earlier.and_then(|it| it.counters(topology, end)));
        (reading.since.unwrap_or(reading.value), end)
    });
    let high = Vec::from_iter(high.filter(|&(value, _)| value >= FEW_LOST));
    let Some(&(most, end)) = high.iter().max() else { return };
    let message = format!(
        "{counter} {} {FEW_LOST} or more on {}, and {} on {}; a restart of a host has that effect too",
        if earlier.is_some() { "has risen by" } else { "is" },
        count(high.len(), "port"),
        grouped(most),
        found.names.port(end)
    );
    found.add(Severity::Note, Kind::PortErrors, 0, &[], message);
}

/// For each port of a switch, how often links like its own went down. A link goes down whenever the node at its far end
/// restarts, so those are the other links to the same host or switch, or if there are none, all links of its role.
/// Each switch has counted since its own time, so the links on the same switch set the figure if theirs is higher.
fn usual_downs(topology: &Topology, health: &Health) -> HashMap<End, u64> {
    if !health.has_counters() {
        return HashMap::new();
    }
    let mut machines = Vec::from_iter(topology.nodes().map(|(id, _)| id));
    for host in Hosts::of(topology).iter() {
        host.devices.iter().for_each(|device| machines[device.node.index()] = host.devices[0].node);
    }
    let links =
        ports(topology, health).filter(|(end, _)| topology.is_switch(end.node)).filter_map(|(end, port)| {
            let far = topology.port(end).link?.peer.node;
            Some((port.counters.as_ref()?.get(LinkDowned), end, machines[far.index()]))
        });
    let mut links = Vec::from_iter(links);
    links.sort();
    let (mut by_machine, mut by_role) = (HashMap::<_, Vec<_>>::new(), [Vec::new(), Vec::new()]);
    let mut by_switch = HashMap::<_, Vec<_>>::new();
    for &(downs, end, machine) in &links {
        by_switch.entry(end.node).or_default().push(downs);
        by_machine.entry(machine).or_default().push(downs);
        by_role[usize::from(topology.is_switch(machine))].push(downs);
    }
    let median = |sorted: &Vec<u64>| (sorted.len() > 1).then(|| sorted[(sorted.len() - 1) / 2]);
    let usual = links.into_iter().filter_map(|(_, end, machine)| {
        let of_role = &by_role[usize::from(topology.is_switch(machine))];
        Some((end, median(&by_machine[&machine]).or(median(of_role)).max(median(&by_switch[&end.node]))?))
    });
    usual.collect()
}

impl Reading {
    fn of(counter: PortCounter, port: &PortHealth, before: Option<&Counts>) -> Self {
        let value = port.counters.as_ref().map_or(0, |counts| counts.get(counter));
        // A counter that has fallen was cleared in between.
        let since = before.map(|before| value.checked_sub(before.get(counter)).unwrap_or(value));
        Self { counter, value, during: port.rise.get(counter), since }
    }

    /// A higher value is that of the extended counter, which is still counting.
    fn is_saturated(&self) -> bool {
        self.value == self.counter.limit()
    }

    fn rose(&self) -> bool {
        self.during > 0 || self.since.is_some_and(|rise| rise > 0)
    }

    fn describe(&self) -> String {
        let remarks = [
            self.is_saturated().then(|| "saturated".to_owned()),
            (self.during > 0).then(|| format!("up {} while ibdiagnet ran", grouped(self.during))),
            match self.since {
                Some(0) => (!self.is_saturated()).then(|| "as in the earlier run".to_owned()),
                since => since.map(|rise| format!("up {} since the earlier run", grouped(rise))),
            },
        ];
        let remarks = Vec::from_iter(remarks.into_iter().flatten()).join(", ");
        let reading = format!("{} {}", self.counter, grouped(self.value));
        if remarks.is_empty() { reading } else { format!("{reading} ({remarks})") }
    }
}
