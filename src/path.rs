//! `softib path`.

use std::process::ExitCode;

use anyhow::Result;
use softib_control::faults::{Hop, PathEnd, TracedPath};
use softib_daemon::percent;

use crate::console::answer;
use crate::fabric::Running;

pub fn show(fabric: &Running, from: String, to: String, as_json: bool) -> Result<ExitCode> {
    let way = fabric.way(from, to)?;
    let is_broken = way.fault.is_some() || way.return_fault.is_some() || way.loss >= 1.0;
    answer(&way, as_json, || lines(&way).join("\n") + "\n", is_broken)
}

fn lines(way: &TracedPath) -> Vec<String> {
    let end = |PathEnd { name, port, lid, subnet }: &PathEnd| {
        let subnet = subnet.map(|number| format!(" in subnet {number}")).unwrap_or_default();
        format!("{name} port {port}, LID {lid}{subnet}")
    };
    let width = way.hops.iter().map(|hop| hop.name.chars().count()).max().unwrap_or(0);
    let hop = |Hop { guid, name, in_port, out_port, rate, .. }: &Hop| {
        let exit = out_port.map_or("no way out".to_owned(), |port| format!("out {port}"));
        format!("  {name:width$}  {guid}  in {in_port} ({rate}), {exit}")
    };
    let last = match &way.fault {
        Some(why) => format!("does not reach {}: {why}", end(&way.to)),
        None => format!("to {}", end(&way.to)),
    };
    let loss = (way.loss > 0.0).then(|| format!("cables on the way lose {} of packets", percent(way.loss)));
    let back = way.return_fault.iter().map(|why| format!("answers do not come back: {why}"));
    [format!("from {}", end(&way.from))]
        .into_iter()
        .chain(way.hops.iter().map(hop))
        .chain([last])
        .chain(loss)
        .chain(back)
        .collect()
}
