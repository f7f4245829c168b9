//! A fabric and its model as flat arrays, with all that is fixed while a simulation runs.

mod adaptive;
mod admission;

use softib_route::{MAX_VLS, Tables};
use softib_topo::pcie::PACKET_OVERHEAD;
use softib_topo::{End, NodeId, Topology};
use softib_wire::{Sl, Speed, Vl};

use crate::model::Weight;
use crate::{Fabric, Model, NANOSECOND, SimError, Time, Workload};
pub(crate) use adaptive::Choices;
pub(crate) use admission::Path;

/// Each step of a QP's congestion index lengthens its pauses by a packet's time divided by this.
pub(crate) const STEPS_PER_PACKET: crate::Time = 4;
/// The RETH of a message's first packet.
pub(crate) const FIRST_EXTRA: u32 = 16;
/// The bytes in a flow-control block, the unit of credits.
pub(crate) const BLOCK: u32 = 64;

const NANOSECONDS_PER_METRE: f64 = 5.0;

/// The arbitration tables of high and low priority.
type Priorities = [Vec<Weight>; 2];

/// Picoseconds a byte, with 16 bits of fraction.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pace(u64);

pub(crate) struct Network<'a> {
    pub topology: &'a Topology,
    pub tables: &'a Tables,
    pub model: &'a Model,
    /// By node, then by port number. Only cabled ports are used.
    pub outputs: Vec<Output>,
    /// By node.
    pub nodes: Vec<Node<'a>>,
    /// By endpoint of the workload.
    pub adapters: Vec<Adapter>,
    /// By SL: the first lane of its VL. Lanes are the VLs in use, renumbered from 0. A packet's lane is its SL's entry
    /// here plus its destination's [`Adapter::lane`].
    pub first_lanes: [u8; 16],
    pub lanes: usize,
    /// The arbitration tables, with lanes in place of VLs.
    pub priorities: Priorities,
    /// By QP: its path through the fabric.
    pub paths: Vec<Path>,
    /// By QP: the QP whose queue it uses. Messages in one queue are sent in order, and on one lane.
    pub queues: Vec<u32>,
    pub choices: Option<Choices>,
}

/// One direction of a cable.
#[derive(Clone, Copy, Default)]
pub(crate) struct Output {
    pub pace: Pace,
    pub cable: u32,
    /// The far switch's delay.
    pub delay: u32,
    /// The far switch's node, or the far adapter's endpoint.
    pub far: u32,
    pub leads_to_switch: bool,
    /// The size of the far end's buffer for each VL, in blocks.
    pub credits: u32,
}

pub(crate) struct Node<'a> {
    /// The output of its port 0.
    pub first_output: u32,
    pub table: &'a [u8],
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Adapter {
    pub output: u32,
    pub lid: u16,
    /// The lane that the tables need for packets to it.
    pub lane: u8,
    /// The host's latency in one direction. It applies once to sending and once to receiving.
    pub latency: Time,
    pub message_gap: Time,
    pub slot: Pace,
    pub processor: Pace,
}

impl Pace {
    /// No limit.
    pub const NONE: Pace = Pace(0);

    pub fn of_gbps(gbps: f64) -> Self {
        Self((8000.0 * 65536.0 / gbps).round() as u64)
    }

    /// The time that this many bytes take.
    #[inline]
    pub fn of(self, bytes: u32) -> Time {
        (self.0 * u64::from(bytes)) >> 16
    }

    pub fn per_byte(self) -> f64 {
        self.0 as f64 / 65536.0
    }
}

/// A packet's bytes on the wire.
#[inline]
pub(crate) fn wire_bytes(payload: u32, is_first: bool) -> u32 {
    payload.next_multiple_of(4) + PACKET_OVERHEAD + if is_first { FIRST_EXTRA } else { 0 }
}

impl<'a> Network<'a> {
    pub fn new(
        Fabric { topology, tables, model }: Fabric<'a>,
        workload: &Workload,
    ) -> Result<Self, SimError> {
        let mut endpoints = vec![None; topology.nodes().len()];
        workload.endpoints.iter().zip(0..).for_each(|(end, index)| endpoints[end.node.index()] = Some(index));
        let fastest = |id: NodeId| {
            topology.node(id).links().map(|(_, link)| link.rate.speed).max().unwrap_or(Speed::Sdr)
        };
        let switches: Vec<_> = topology.nodes().map(|(id, _)| model.switch(fastest(id))).collect();
        let least = wire_bytes(model.mtu, true).next_multiple_of(BLOCK);
        if switches.iter().any(|switch| switch.buffer < least.into()) {
            return Err(SimError::Invalid(format!(
                "a buffer must hold a whole packet, which takes {least} bytes at this MTU"
            )));
        }

        let (mut outputs, mut nodes) = (Vec::new(), Vec::new());
        for (id, node) in topology.nodes() {
            nodes.push(Node { first_output: outputs.len() as u32, table: tables.of(id) });
            outputs.extend(node.ports.iter().map(|port| {
                let Some(link) = port.link else { return Output::default() };
                let (far, leads_to_switch) = (link.peer.node, topology.is_switch(link.peer.node));
                let metres = if leads_to_switch && topology.is_switch(id) {
                    model.cable_m
                } else {
                    model.host_cable_m
                };
                Output {
                    pace: Pace::of_gbps(link.rate.data_gbps()),
                    cable: (metres * NANOSECONDS_PER_METRE * NANOSECOND).round() as u32,
                    delay: if leads_to_switch {
                        (switches[far.index()].delay_ns * NANOSECOND).round() as u32
                    } else {
                        0
                    },
                    far: if leads_to_switch { far.0 } else { endpoints[far.index()].unwrap_or(u32::MAX) },
                    leads_to_switch,
                    credits: (switches[far.index()].buffer / u64::from(BLOCK)) as u32,
                }
            }));
        }
        let adapters = workload.endpoints.iter().map(|&end| {
            let port = topology.port(end);
            let (lid, figures) =
                (port.lids().start, model.adapter(port.link.expect("endpoints are cabled").rate));
            Adapter {
                output: nodes[end.node.index()].first_output + u32::from(end.port),
                lid,
                lane: tables.lane(lid).get(),
                latency: (figures.host_ns * NANOSECOND / 2.0).round() as Time,
                message_gap: (figures.message_gap_ns * NANOSECOND).round() as Time,
                slot: figures.slot_gbps.map_or(Pace::NONE, Pace::of_gbps),
                processor: figures.processor_gbps.map_or(Pace::NONE, Pace::of_gbps),
            }
        });
        let adapters: Vec<_> = adapters.collect();
        let mut shared = std::collections::HashMap::new();
        let queues = workload.qps.iter().zip(0..).map(|(qp, own)| match qp.is_reliable {
            true => own,
            false => *shared.entry((qp.from, qp.sl, adapters[qp.to as usize].lane)).or_insert(own),
        });
        let queues = queues.collect();

        let (first_lanes, lanes, priorities) = number_lanes(model, workload, tables.vls())?;
        let mut network = Self {
            topology,
            tables,
            model,
            outputs,
            nodes,
            adapters,
            first_lanes,
            lanes,
            priorities,
            paths: Vec::new(),
            queues,
            choices: None,
        };
        network.paths = admission::paths(&network, workload)?;
        admission::check_limits(&network, workload)?;
        network.choices = model.is_adaptive.then(|| Choices::new(&network)).flatten();
        Ok(network)
    }

    pub fn end_of(&self, output: usize) -> End {
        let node = self.nodes.partition_point(|node| node.first_output as usize <= output) - 1;
        End { node: NodeId(node as u32), port: (output - self.nodes[node].first_output as usize) as u8 }
    }

    pub fn output_of(&self, end: End) -> usize {
        self.nodes[end.node.index()].first_output as usize + usize::from(end.port)
    }

    /// The output by which a switch's table sends a LID, if it has a cable.
    pub fn exit(&self, switch: u32, lid: u16) -> Option<usize> {
        let end =
            End { node: NodeId(switch), port: *self.nodes[switch as usize].table.get(usize::from(lid))? };
        self.topology.node(end.node).ports.get(usize::from(end.port))?.link.map(|_| self.output_of(end))
    }
}

/// Each VL that the traffic's SLs map to becomes as many lanes as the tables need.
fn number_lanes(
    model: &Model,
    workload: &Workload,
    needed: u8,
) -> Result<([u8; 16], usize, Priorities), SimError> {
    let vl_of = |sl: Sl| model.sl_to_vl[sl.index()];
    let vls =
        Vec::from_iter(workload.qps.iter().map(|qp| vl_of(qp.sl)).collect::<std::collections::BTreeSet<_>>());
    let lanes = vls.len().max(1) * usize::from(needed);
    if lanes > MAX_VLS.into() {
        let cause = format!(
            "the traffic uses {} VLs, and the tables need {needed} for each; a port has {MAX_VLS}",
            vls.len()
        );
        return Err(SimError::Invalid(cause));
    }
    let first = |vl: Vl| vls.binary_search(&vl).ok().map(|index| index as u8 * needed);

    let is_high = |vl: &&Vl| model.high_priority.iter().any(|weight| weight.vl == **vl);
    let equal: Vec<_> = vls.iter().filter(|vl| !is_high(vl)).map(|&vl| Weight { vl, blocks: 64 }).collect();
    let tables =
        [&model.high_priority, if model.low_priority.is_empty() { &equal } else { &model.low_priority }];
    if let Some(vl) =
        vls.iter().find(|&&vl| tables.iter().all(|table| table.iter().all(|weight| weight.vl != vl)))
    {
        return Err(SimError::Invalid(format!(
            "the traffic uses VL {vl}, which has no weight and so would never send; add it to vlarb-low"
        )));
    }
    let renumbered = tables.map(|table| {
        let used = table.iter().filter_map(|weight| Some((first(weight.vl)?, weight.blocks)));
        used.flat_map(|(first, blocks)| {
            (first..first + needed).map(Vl::new).map(move |vl| Weight { vl, blocks })
        })
        .collect()
    });
    Ok((Sl::all().map(|sl| first(vl_of(sl)).unwrap_or(0)), lanes, renumbered))
}
