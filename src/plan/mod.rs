//! The commands that work on a fabric's description, with nothing running.

pub mod check;
pub mod design;
pub mod export;
pub mod pcie;
pub mod progress;
pub mod route;
pub mod table;

use clap::{Args, value_parser};
use softib_route::{Engine, MAX_VLS, Progress, Router};

pub const FABRIC_HELP: &str = "A recipe such as fat-tree:hosts=648, a file from ibnetdiscover, iblinkinfo, ibdiagnet or \
    OpenSM (\"-\" for standard input), or ibdiagnet's folder [default: 16 hosts on a two-level EDR fat tree]";

pub const TABLES_HELP: &str =
    "OpenSM's dump, a .fdbs file, the output of dump_fts or ibroute, or a folder of them";

pub fn engine_help(what: &str) -> String {
    let [others @ .., last] = Engine::ALL.map(Engine::name);
    format!("{what}: {} or {last} [default: {}]", others.join(", "), Engine::default())
}

#[derive(Args, Clone, Copy)]
pub struct Routing {
    #[arg(long, value_name = "E", default_value_t, hide_default_value = true, help = engine_help("The routing engine"))]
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

fn rate(text: &str) -> Result<softib_wire::Rate, &'static str> {
    let expected =
        "a rate is sdr, ddr, qdr, fdr10, fdr, edr, hdr, ndr or xdr, alone or after a width as in 2xHDR";
    softib_wire::Rate::from_name(text).ok_or(expected)
}
