//! `softib export`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use softib_plan::export::{Bill, Format, Site, made_up_names, write_cables};

use crate::console::warn;
use crate::output::OutputFile;
use crate::source::{self, NodeNames, Wanted};

#[derive(Args)]
pub struct Options {
    #[arg(help = super::FABRIC_HELP)]
    fabric: Option<OsString>,
    #[command(flatten)]
    names: NodeNames,
    /// What to write [default: what FILE's .json, .dot, .svg, .csv or .yaml, or the name topology.conf, implies, else ibnetdiscover]
    #[arg(long, ignore_case = true, value_parser = formats())]
    format: Option<Format>,
    /// Write to a file, and not to standard output
    #[arg(long, short, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    /// For a bom: the hosts in a rack [default: 40 with one adapter each, 20 with two or three, else 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    hosts_per_rack: Option<u8>,
    /// For a bom: the racks in a row [default: 16, or more to make the room square]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    racks_per_row: Option<u16>,
    /// For a bom: a host's adapters share twin-port cages in pairs, as in a DGX H100
    #[arg(long)]
    twin_port_hosts: bool,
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
    let format = options.format.map_or_else(|| implied_by(&options.output), Ok)?;
    let site = Site {
        hosts_per_rack: options.hosts_per_rack.map(usize::from),
        racks_per_row: options.racks_per_row.map(usize::from),
        has_twin_port_hosts: options.twin_port_hosts,
    };
    ensure!(
        format == Format::Bom || site == Site::default(),
        "--hosts-per-rack, --racks-per-row and --twin-port-hosts are for --format bom"
    );
    let output = OutputFile::prepare("the fabric", &options.output)?;
    options
        .fabric
        .iter()
        .map(Path::new)
        .chain(options.names.path())
        .try_for_each(|input| output.check_spares(input))?;
    let source = source::load(options.fabric.as_deref(), Wanted::Cabling, &options.names.read()?)?;
    warn(&source.warnings);
    if format == Format::Bom {
        let bill = Bill::of(&source.topology, site);
        warn(&bill.warnings);
        return output.write(|out| bill.write(out));
    }
    if format == Format::Cables {
        return output.write(|out| write_cables(&source.topology, &source.unstated, out));
    }
    if matches!(format, Format::Slurm | Format::SlurmYaml) {
        warn(made_up_names(&source.topology).as_slice());
    }
    output.write(|out| format.write(&source.topology, out))
}

/// The format that a file's name calls for. A name that promises what softib cannot write is refused.
fn implied_by(path: &Path) -> Result<Format> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    Ok(match &*ending {
        "json" => Format::Json,
        "dot" | "gv" => Format::Dot,
        "svg" => Format::Svg,
        "csv" => Format::Cables,
        "yaml" | "yml" => Format::SlurmYaml,
        "bom" => Format::Bom,
        "png" | "jpg" | "jpeg" | "gif" | "webp" | "bmp" | "tif" | "tiff" | "pdf" | "ps" | "eps" | "svgz" => {
            bail!("softib draws only SVG; name a .svg file, and convert that")
        }
        "xlsx" | "xls" | "ods" | "tsv" => bail!("softib writes tables only as CSV; name a .csv file"),
        "gz" | "tgz" | "zip" | "tar" | "bz2" | "xz" | "zst" => {
            bail!("softib does not pack what it writes; name a plain file, and pack that")
        }
        "html" | "htm" | "xml" | "graphml" | "gml" | "toml" | "md" | "docx" | "ndt" => {
            bail!("softib writes no .{ending} files; choose a --format, or another name")
        }
        _ if path.ends_with("topology.conf") => Format::Slurm,
        _ => Format::Ibnetdiscover,
    })
}
