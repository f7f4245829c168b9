//! What is settled before a run starts: that every route arrives, and that no limit would be passed.

use softib_topo::{Names, Subnets};

use super::{Network, Pace, STEPS_PER_PACKET, wire_bytes};
use crate::error::{MAX_PACKETS, MAX_SECONDS};
use crate::traffic::{Message, Qp};
use crate::{SimError, Time, Workload};

/// A QP's way through the tables.
#[derive(Clone, Copy, Default)]
pub(crate) struct Path {
    /// The delay of the cables and switches, for a packet's first bit.
    pub delay: Time,
    pub slowest: Pace,
    pub links: u32,
}

pub(super) fn paths(network: &Network, workload: &Workload) -> Result<Vec<Path>, SimError> {
    let follow = |from: u32, to: u32| {
        let (mut path, mut next) = (Path::default(), Some(network.adapters[from as usize].output as usize));
        let wanted = workload.endpoints[to as usize];
        // A route that is longer than there are nodes has gone round in a circle.
        while let Some(index) = next.filter(|_| from != to && path.links as usize <= network.nodes.len()) {
            let output = network.outputs[index];
            path = Path {
                delay: path.delay + Time::from(output.cable + output.delay),
                slowest: path.slowest.max(output.pace),
                links: path.links + 1,
            };
            if output.leads_to_switch {
                next = network.exit(output.far, network.adapters[to as usize].lid);
            } else if network
                .topology
                .port(wanted)
                .link
                .is_some_and(|link| network.output_of(link.peer) == index)
            {
                return Ok(path);
            } else {
                break;
            }
        }
        let name = |endpoint: u32| Names::of(network.topology).port(workload.endpoints[endpoint as usize]);
        if from == to {
            Ok(path)
        } else if Subnets::of(network.topology).are_routed(workload.endpoints[from as usize], wanted) {
            Err(SimError::OtherSubnet { from: name(from), to: name(to) })
        } else {
            Err(SimError::NoRoute { from: name(from), to: name(to) })
        }
    };
    // Acknowledgements and BECNs need the way back.
    workload
        .qps
        .iter()
        .map(|qp| follow(qp.from, qp.to).and_then(|path| follow(qp.to, qp.from).map(|_| path)))
        .collect()
}

pub(super) fn check_limits(network: &Network, workload: &Workload) -> Result<(), SimError> {
    let model = network.model;
    let packets = workload.flows().map(|(_, message, _)| message.bytes.div_ceil(model.mtu.into()).max(1));
    SimError::limit("packets", packets.fold(0, u64::saturating_add), MAX_PACKETS)?;

    // No run is longer than its messages one after another, each waiting for credits at every packet.
    let pause = if model.controls_congestion {
        1.0 + f64::from(model.cc_limit) / STEPS_PER_PACKET as f64
    } else {
        1.0
    };
    let alone = workload.flows().map(|(_, message, qp)| {
        let round_trips = 2.0
            * network.paths[message.qp as usize].delay as f64
            * (1 + message.bytes / u64::from(model.mtu)) as f64;
        2.0 * pause * network.ideal(message, qp) + round_trips
    });
    let delays = workload.messages.iter().map(|message| message.delay as f64 * model.compute_scale);
    let latest = workload.messages.iter().map(|message| message.start).max().unwrap_or(0) as f64;
    if latest + delays.chain(alone).sum::<f64>() > MAX_SECONDS * 1e12 {
        Err(SimError::TooLong)
    } else {
        Ok(())
    }
}

impl Network<'_> {
    /// The picoseconds that a message takes with the fabric to itself, given credits enough.
    pub fn ideal(&self, message: &Message, qp: &Qp) -> f64 {
        let (path, mtu) = (self.paths[message.qp as usize], self.model.mtu);
        let [from, to] = [qp.from, qp.to].map(|endpoint| self.adapters[endpoint as usize]);
        let [fetch, drain] = [from, to].map(|adapter| adapter.slot.max(adapter.processor).per_byte());
        let limit =
            qp.rate_gbps.or(self.model.rate_limit_gbps).map_or(0.0, |gbps| Pace::of_gbps(gbps).per_byte());

        // One packet passes every stage, and the rest follow at the pace of the slowest.
        let first = message.bytes.min(mtu.into()) as u32;
        let wire = f64::from(wire_bytes(first, true)) * path.slowest.per_byte();
        let links = if self.model.cuts_through { 1.0 } else { f64::from(path.links) };
        let one = (from.latency + to.latency + path.delay) as f64
            + f64::from(first) * (fetch + drain)
            + links * wire;
        let stretch = f64::from(wire_bytes(mtu, false)) / f64::from(mtu);
        one + (message.bytes - u64::from(first)) as f64
            * (stretch * path.slowest.per_byte().max(limit)).max(fetch).max(drain)
    }
}
