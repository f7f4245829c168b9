//! The commands that work on a fabric's description, with nothing running.

pub mod check;
pub mod design;
pub mod export;
pub mod pcie;
pub mod progress;
pub mod route;
pub mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, value_parser};
use serde::Serialize;
use softib_route::{Engine, MAX_VLS, Progress, Router};

pub const FABRIC_HELP: &str = "A recipe such as fat-tree:hosts=648, a file from ibnetdiscover, iblinkinfo, ibdiagnet or \
    OpenSM (\"-\" for standard input), or ibdiagnet's folder [default: 16 hosts on a two-level EDR fat tree]";

#[derive(Args, Clone, Copy)]
pub struct Routing {
    /// The routing engine: auto, minhop, updn, ftree, dor or acyclic
    #[arg(long, value_name = "E", default_value_t)]
    engine: Engine,
    #[command(flatten)]
    lanes: Lanes,
}

#[derive(Args, Clone, Copy)]
struct Lanes {
    /// The most virtual lanes that the routes may need
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=i64::from(MAX_VLS)))]
    vls: u8,
}

impl Routing {
    fn is_default(self) -> bool {
        (self.engine, self.lanes.vls) == (Engine::Auto, 1)
    }

    fn router(self, progress: &dyn Progress) -> Router<'_> {
        Router { engine: self.engine, vls: self.lanes.vls, progress }
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| crate::tell(format_args!("warning: {warning}")));
}

/// Prints an answer in the form that was asked for. The status says whether it is bad, even if the reader
/// of the output has gone.
pub fn answer(
    value: &impl Serialize,
    as_json: bool,
    text: impl FnOnce() -> String,
    is_bad: bool,
) -> Result<ExitCode> {
    let text = if as_json { serde_json::to_string(value)? + "\n" } else { text() };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(is_bad))),
    }
}

fn rate(text: &str) -> Result<softib_wire::Rate, &'static str> {
    let expected =
        "a rate is sdr, ddr, qdr, fdr10, fdr, edr, hdr, ndr or xdr, alone or after a width as in 2xHDR";
    softib_wire::Rate::from_name(text).ok_or(expected)
}
