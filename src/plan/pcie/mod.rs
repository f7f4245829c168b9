//! `softib pcie`.

mod machine;
mod tables;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use softib_topo::pcie::{Adapter, Slot, USUAL_MAX_PAYLOAD, read_lspci};
use softib_wire::Rate;

use crate::console::answer;
use crate::source;
use verdict::Verdict;

#[derive(Args)]
pub struct Options {
    /// The link's rate, such as hdr or 2xNDR [default: the adapter's]
    #[arg(long, value_name = "R", value_parser = super::rate)]
    link: Option<Rate>,
    /// The slot, such as gen3x16 [default: the adapter's]
    #[arg(long)]
    slot: Option<Slot>,
    /// Judge the adapters in a file from `sudo lspci -vv` ("-" for standard input)
    #[arg(long, value_name = "FILE")]
    lspci: Option<PathBuf>,
    /// The most payload in a PCIe packet, in bytes [default: the adapter's, else 256]
    #[arg(long, value_name = "N", value_parser = payload)]
    max_payload: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn payload(text: &str) -> Result<u32, &'static str> {
    text.parse()
        .ok()
        .filter(|size: &u32| size.is_power_of_two() && (128..=4096).contains(size))
        .ok_or("it is 128, 256, 512, 1024, 2048 or 4096")
}

pub fn rounded(gbps: f64) -> f64 {
    (gbps * 100.0).round() / 100.0
}

pub fn run(options: Options) -> Result<ExitCode> {
    let Options { link, slot, max_payload, .. } = options;
    let adapters = match &options.lspci {
        Some(path) => {
            let adapters = read_lspci(source::open(path, "save it with `sudo lspci -vv > FILE`")?)
                .context(source::name(path))?;
            ensure!(
                !adapters.is_empty(),
                "{}: none of its devices is an InfiniBand or Mellanox adapter",
                source::name(path)
            );
            adapters
        }
        None if link.is_some() || slot.is_some() => vec![Adapter::default()],
        None => machine::adapters(),
    };
    ensure!(
        !(adapters.is_empty() && options.json && max_payload.is_some()),
        "--max-payload would have no effect, since this machine has no InfiniBand adapter; add --link and --slot, or --lspci"
    );
    let verdicts = adapters.into_iter().map(|found| {
        // Another slot is a question about a different machine, in which this one's limits play no part.
        let found =
            if slot.is_some() { Adapter { slot, capable: None, upstream: None, ..found } } else { found };
        Verdict::on(Adapter {
            link: link.or(found.link),
            max_payload: max_payload.or(found.max_payload),
            ..found
        })
    });
    let verdicts: Vec<_> = verdicts.collect();

    let describe = || {
        let none = "This machine has no InfiniBand adapter. Ask about one with --link and --slot, or with --lspci.\n";
        let verdicts = if verdicts.is_empty() {
            none.to_owned()
        } else {
            verdicts.iter().map(Verdict::describe).collect::<Vec<_>>().join("\n")
        };
        format!(
            "{}\n{}\n{verdicts}",
            tables::links(max_payload.unwrap_or(USUAL_MAX_PAYLOAD)),
            tables::slots(max_payload.unwrap_or(USUAL_MAX_PAYLOAD))
        )
    };
    answer(&json!({ "adapters": verdicts }), options.json, describe, verdicts.iter().any(Verdict::is_bad))
}
