//! CSV with a row for each flow, and for each port in each interval.

use std::io::{self, Write};

use softib_plan::export::as_cell;
use softib_topo::{Hosts, Names};

use super::Outcome;
use super::summary::rounded;
use crate::{MICROSECOND, Time};

fn microseconds(time: Time) -> String {
    rounded(time as f64 / MICROSECOND).to_string()
}

impl Outcome<'_> {
    pub const FLOW_COLUMNS: &'static str = "fabric,flow,from,from_device,to,to_device,bytes,switch_hops,start_us,end_us,completion_us,gbps,slowdown";
    pub const PORT_COLUMNS: &'static str =
        "fabric,node,port,peer,peer_port,start_us,end_us,gbps,busy,stalled";

    /// Writes a row for each flow. `fabric` fills the first column. A flow that did not complete has empty cells.
    pub fn write_flows(&self, fabric: &str, out: &mut dyn Write) -> io::Result<()> {
        let (hosts, mut csv) = (Hosts::of(self.network.topology), csv::Writer::from_writer(out));
        let mut devices = vec![["", ""]; self.network.nodes.len()];
        hosts.iter().for_each(|host| {
            host.devices.iter().for_each(|device| devices[device.node.index()] = [&host.name, &device.name])
        });
        for flow in self.flows() {
            let name = self
                .workload
                .names
                .get(flow.id)
                .map_or_else(|| (flow.id + 1).to_string(), |name| as_cell(name));
            let figures = [flow.time().map(|time| time / MICROSECOND), flow.gbps(), flow.slowdown()]
                .map(|it| it.map(|it| rounded(it).to_string()));
            let cells = [as_cell(fabric), name]
                .into_iter()
                .chain(flow.ends.iter().flat_map(|end| devices[end.node.index()].map(str::to_owned)));
            let known =
                [flow.started, flow.arrived].map(|time| time.map(microseconds)).into_iter().chain(figures);
            csv.write_record(
                cells
                    .chain([flow.bytes.to_string(), flow.switches.to_string()])
                    .chain(known.map(Option::unwrap_or_default)),
            )?;
        }
        csv.flush()
    }

    /// Writes a row for each port and interval. Ports that sent nothing are left out. The run must have been sampled.
    pub fn write_ports(&self, fabric: &str, out: &mut dyn Write) -> io::Result<()> {
        let (names, mut csv) = (Names::of(self.network.topology), csv::Writer::from_writer(out));
        for output in (0..self.trace.usage.len()).filter(|&output| self.trace.usage[output].busy > 0) {
            let end = self.network.end_of(output);
            let Some(link) = self.network.topology.port(end).link else { continue };
            let place = [
                as_cell(fabric),
                as_cell(names.node(end.node)),
                end.port.to_string(),
                as_cell(names.node(link.peer.node)),
                link.peer.port.to_string(),
            ];
            // A stall is counted when it ends, so it is spread back over the intervals that had room for it.
            let (samples, mut owed) = (&self.trace.samples.taken, 0);
            let mut rows: Vec<_> = (0..samples.len())
                .rev()
                .map(|index| {
                    let (start, before) = index
                        .checked_sub(1)
                        .map_or((0, [0; 2]), |index| (samples[index].0, samples[index].1[output]));
                    let (end, after) = (samples[index].0, samples[index].1[output]);
                    let busy = after[0].saturating_sub(before[0]).min(end - start);
                    owed += after[1] - before[1];
                    let stalled = owed.min(end - start - busy);
                    owed -= stalled;
                    (start, end, [busy, stalled].map(|time| time as f64 / (end - start).max(1) as f64))
                })
                .collect();
            while let Some((start, end, [busy, stalled])) = rows.pop() {
                let figures =
                    [busy * link.rate.data_gbps(), busy, stalled].map(|figure| format!("{figure:.4}"));
                csv.write_record(place.iter().chain(&[start, end].map(microseconds)).chain(&figures))?;
            }
        }
        csv.flush()
    }
}
