//! `softib design`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use serde_json::json;
use softib_plan::{Design, Needs, Prices, count, designs, grouped};
use softib_topo::pcie::{Slot, USUAL_MAX_PAYLOAD, link_payload_gbps};
use softib_topo::{MAX_LIDS, MAX_NODE_PORTS, usual_radix};
use softib_wire::Rate;

use super::Lanes;
use super::progress::Meter;
use super::table::{row, table};
use crate::console::answer;

#[derive(Args)]
pub struct Options {
    /// How many hosts the fabric must hold
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_LIDS as i64))]
    hosts: u16,
    /// The links' rate, such as hdr or 2xNDR
    #[arg(long, value_name = "R", default_value = "edr", value_parser = super::rate)]
    rate: Rate,
    /// The rate of hosts' links alone, such as hdr100 on split ports [default: --rate]
    #[arg(long, value_name = "R", value_parser = super::rate)]
    host_rate: Option<Rate>,
    /// The rate of links between switches alone [default: --rate]
    #[arg(long, value_name = "R", value_parser = super::rate)]
    uplink_rate: Option<Rate>,
    /// The ports on a switch [default: as on switches of that rate]
    #[arg(long, value_name = "K", value_parser = value_parser!(u8).range(2..=i64::from(MAX_NODE_PORTS)))]
    radix: Option<u8>,
    /// The adapters in each host. With several, only trees are compared
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=32))]
    rails: u8,
    /// The adapters' PCIe slot, such as gen4x16 [default: one that feeds the link]
    #[arg(long)]
    slot: Option<Slot>,
    #[command(flatten)]
    lanes: Lanes,
    /// The price of a switch, in any currency
    #[arg(long, value_name = "PRICE", value_parser = price)]
    switch_price: Option<f64>,
    /// The price of a cable
    #[arg(long, value_name = "PRICE", value_parser = price)]
    cable_price: Option<f64>,
    /// The price of an adapter
    #[arg(long, value_name = "PRICE", value_parser = price)]
    adapter_price: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|price| (0.0..1e12).contains(price))
        .ok_or("a price is a plain number, such as 12000 or 149.5")
}

pub fn run(options: Options) -> Result<ExitCode> {
    let prices = [options.switch_price, options.cable_price, options.adapter_price];
    let [switch, cable, adapter] = prices.map(Option::unwrap_or_default);
    let [host_rate, uplink_rate] =
        [options.host_rate, options.uplink_rate].map(|it| it.unwrap_or(options.rate));
    let needs = Needs {
        hosts: options.hosts.into(),
        host_rate,
        uplink_rate,
        radix: options.radix.map_or(usual_radix(host_rate.speed.max(uplink_rate.speed)), usize::from),
        rails: options.rails.into(),
        vls: options.lanes.most(),
        slot: options.slot,
        prices: prices.iter().any(Option::is_some).then_some(Prices { switch, cable, adapter }),
    };
    let designs = designs(needs, &Meter::new()).context("no topology fits, and for a fat tree")?;
    let (link_gbps, slot_gbps) =
        (link_payload_gbps(host_rate), needs.slot.map(|slot| slot.payload_gbps(USUAL_MAX_PAYLOAD)));
    let object = json!({
        "hosts": needs.hosts,
        "rate": host_rate.to_string(),
        "uplink_rate": uplink_rate.to_string(),
        "radix": needs.radix,
        "link_gbps": super::pcie::rounded(link_gbps),
        "slot_gbps": slot_gbps.map(super::pcie::rounded),
        "designs": designs,
    });
    answer(&object, options.json, || describe(&needs, &designs, link_gbps, slot_gbps), false)
}

fn describe(needs: &Needs, designs: &[Design], link_gbps: f64, slot_gbps: Option<f64>) -> String {
    let heading = ["RECIPE", "SWITCHES", "CABLES", "HOPS", "MEAN", "EBB", "Gb/s", "LATENCY"].into_iter();
    let heading = heading.map(str::to_owned).chain(needs.prices.map(|_| "COST".to_owned()));
    let rows = designs.iter().map(|design| {
        let cells = [
            design.recipe.clone(),
            grouped(design.switches as u64),
            grouped(design.cables as u64),
            design.max_switch_hops.to_string(),
            format!("{:.2}", design.mean_switch_hops),
            design.ebb.map_or("-".to_owned(), |ebb| format!("{ebb:.3}")),
            format!("{:.1}", design.adapter_gbps),
            format!("{:.2} us", design.mean_latency_us),
        ];
        row(cells.into_iter().chain(design.cost.map(|cost| grouped(cost.round() as u64))))
    });
    let mut text = table(&Vec::from_iter([row(heading)].into_iter().chain(rows)));
    text += &format!(
        "\nHOPS counts the switches on the longest route. EBB is the share of its link that a host gets under random\n\
         traffic, on at most {}, and Gb/s is that share. LATENCY is the mean for a small message, and is an estimate.\n\
         `softib export RECIPE --format bom` lists what to buy for one.\n",
        count(needs.vls, "VL")
    );
    if let Some((slot, gbps)) = needs.slot.zip(slot_gbps).filter(|&(_, gbps)| gbps < link_gbps) {
        text += &format!("A {slot} slot carries only {gbps:.1} of the link's {link_gbps:.1} Gb/s.\n");
    }
    text
}
