//! The commands that work on a fabric's description, with nothing running.

pub mod check;
pub mod degrade;
pub mod design;
pub mod export;
pub mod pcie;
pub mod progress;
pub mod route;
pub mod table;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use softib_route::{Engine, MAX_VLS, Progress, Router};

pub const FABRIC_HELP: &str = "A recipe such as fat-tree:hosts=648, a file from ibnetdiscover, iblinkinfo, ibdiagnet or \
    OpenSM (\"-\" for standard input), or ibdiagnet's folder [default: 16 hosts on a two-level EDR fat tree]";

pub const TABLES_HELP: &str =
    "OpenSM's dump, a .fdbs file, the output of dump_fts or ibroute, or a folder of them";

pub const ONE_VL: &str = "only the engines auto, dor and acyclic use more than one VL";

pub fn engine_help(what: &str) -> String {
    let [others @ .., last] = Engine::ALL.map(Engine::name);
    format!("{what}: {} or {last} [default: {}]", others.join(", "), Engine::default())
}

#[derive(Args, Clone, Copy)]
pub struct Routing {
    #[arg(long, value_name = "E", help = engine_help("The routing engine"))]
    engine: Option<Engine>,
    #[command(flatten)]
    lanes: Lanes,
}

#[derive(Args, Clone, Copy)]
struct Lanes {
    /// The most virtual lanes that the routes may need [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=i64::from(MAX_VLS)))]
    vls: Option<u8>,
}

impl Routing {
    /// Whether the user chose any routing option. Even the default engine, once it is named, takes the place of the
    /// tables in a fabric's folder.
    fn is_given(self) -> bool {
        self.engine.is_some() || self.lanes.vls.is_some()
    }

    fn router(self, progress: &dyn Progress) -> Result<Router<'_>> {
        let (engine, vls) = (self.engine.unwrap_or_default(), self.lanes.most());
        ensure!(vls == 1 || engine.can_use_vls(), "--vls would have no effect, since {ONE_VL}; leave it out");
        Ok(Router { engine, vls, progress })
    }
}

impl Lanes {
    fn most(self) -> u8 {
        self.vls.unwrap_or(1)
    }
}

fn rate(text: &str) -> Result<softib_wire::Rate, &'static str> {
    let expected =
        "a rate is sdr, ddr, qdr, fdr10, fdr, edr, hdr, ndr or xdr, alone or after a width as in 2xHDR";
    softib_wire::Rate::from_name(text).ok_or(expected)
}
