//! `softib export`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use softib_plan::export::Format;

use crate::output::OutputFile;
use crate::source::{self, NodeNames, Wanted};

#[derive(Args)]
pub struct Options {
    #[arg(help = super::FABRIC_HELP)]
    fabric: Option<OsString>,
    #[command(flatten)]
    names: NodeNames,
    /// What to write [default: what FILE's .json, .dot, .svg or .csv, or the name topology.conf, implies, else ibnetdiscover]
    #[arg(long, ignore_case = true, value_parser = formats())]
    format: Option<Format>,
    /// Write to a file, and not to standard output
    #[arg(long, short, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
}

fn formats() -> impl TypedValueParser<Value = Format> {
    let named = |name: String| {
        Format::ALL
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(&name))
            .ok_or("no such format")
    };
    PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(named)
}

pub fn run(options: Options) -> Result<()> {
    let output = OutputFile::prepare("the fabric", &options.output)?;
    options
        .fabric
        .iter()
        .map(Path::new)
        .chain(options.names.path())
        .try_for_each(|input| output.check_spares(input))?;
    let source = source::load(options.fabric.as_deref(), Wanted::Cabling, &options.names.read()?)?;
    crate::console::warn(&source.warnings);
    let implied =
        match options.output.extension().and_then(|it| it.to_str()).map(str::to_ascii_lowercase).as_deref() {
            Some("json") => Format::Json,
            Some("dot" | "gv") => Format::Dot,
            Some("svg") => Format::Svg,
            Some("csv") => Format::Cables,
            Some("png" | "jpg" | "jpeg" | "pdf") if options.format.is_none() => {
                bail!("softib draws only SVG; name a .svg file, and convert that")
            }
            _ if options.output.ends_with("topology.conf") => Format::Slurm,
            _ => Format::Ibnetdiscover,
        };
    output.write(|out| options.format.unwrap_or(implied).write(&source.topology, out))
}
