//! Bit error rates, and what transceivers measure of themselves.

use softib_topo::End;
use softib_topo::health::{BitErrorRates, Health, Module};

use super::{locate, places, ports};
use crate::findings::{Findings, Kind, Severity};
use crate::words::list;

/// The architecture's limit on the errors that a link passes on.
const MOST_ERRORS: f64 = 1e-12;
/// The most that RS(544,514), the strongest code in use, can correct.
const MOST_RAW_ERRORS: f64 = 2.4e-4;
/// A raw rate above this leaves the code little margin.
const MANY_RAW_ERRORS: f64 = 1e-5;
/// These two limits are for a module that states none.
const HOTTEST_CELSIUS: f64 = 75.0;
const LEAST_DBM: f64 = -11.0;
const MARGIN_CELSIUS: f64 = 5.0;

pub(super) fn find(found: &mut Findings, health: &Health) {
    for (end, port) in ports(found.topology, health) {
        if let Some(rates) = port.bit_errors.filter(|_| found.topology.port(end).link.is_some()) {
            bit_errors(found, health, end, rates);
        }
        port.module.iter().for_each(|module| optics(found, health, end, module));
    }
}

fn bit_errors(found: &mut Findings, health: &Health, end: End, rates: BitErrorRates) {
    // A link that sends bad cells again passes on only its symbol errors.
    let if_effective = if rates.symbol.is_some() { Severity::Note } else { Severity::Warning };
    let limits = [
        ("a symbol", rates.symbol, MOST_ERRORS, Severity::Warning),
        ("an effective", rates.effective, MOST_ERRORS, if_effective),
        ("a raw", rates.raw, MOST_RAW_ERRORS, Severity::Warning),
        ("a raw", rates.raw, MANY_RAW_ERRORS, Severity::Note),
    ];
    let over = limits.into_iter().filter_map(|(name, rate, limit, severity)| {
        Some((name, rate.filter(|&rate| rate > limit)?, limit, severity))
    });
    let Some((name, rate, limit, severity)) = over.min_by_key(|it| it.3) else { return };
    let message =
        format!("{} has {name} bit error rate of {rate:.1e}, above {limit:e}", locate(found, health, end));
    found.add(
        severity,
        Kind::BitErrors,
        (rate / limit).log10() as u64,
        &places(found.topology, end),
        message,
    );
    found.measure(name.rsplit(' ').next().unwrap_or(name), (rate / limit).log10() as u64);
}

fn optics(found: &mut Findings, health: &Health, end: End, module: &Module) {
    let serial = module.serial.as_ref().map_or(String::new(), |serial| format!(" {serial}"));
    let mut add = |severity, what: String, (name, value): (&str, f64), advice: Option<&'static str>| {
        let message = format!("the module{serial} in {} {what}", locate(found, health, end));
        found.add(severity, Kind::Optics, 0, &places(found.topology, end), message);
        found.measure(name, value.round() as u64);
        advice.into_iter().for_each(|advice| found.advise(advice));
    };
    let limit = module.celsius_limit.unwrap_or(HOTTEST_CELSIUS);
    if let Some(celsius) = module.celsius.filter(|&celsius| celsius >= limit - MARGIN_CELSIUS) {
        let what = format!("is at {celsius:.0} C, and its limit is {limit:.0}");
        match celsius >= limit {
            true => {
                add(Severity::Warning, what, ("celsius", celsius), Some("clear the airflow to that cage"))
            }
            false => add(Severity::Note, what, ("celsius", celsius), None),
        }
    }
    let least = module.least_dbm.unwrap_or(LEAST_DBM);
    if let Some(dbm) = module.received_dbm.iter().copied().reduce(f64::min).filter(|&dbm| dbm < least) {
        let what = format!("receives {dbm:.1} dBm on a lane, and needs {least:.1}");
        add(Severity::Warning, what, ("db_short", least - dbm), Some("clean the fibre's connectors"));
    }
    if !module.alarms.is_empty() {
        add(
            Severity::Note,
            format!("has latched an alarm for its {}", list(&module.alarms)),
            ("alarms", module.alarms.len() as f64),
            None,
        );
    }
}
