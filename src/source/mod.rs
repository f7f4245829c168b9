//! What the user's `FABRIC` argument stands for: a recipe or a file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use softib_topo::{DEFAULT_RECIPE, MAX_FILE_BYTES, Topology};

/// Returns the cabling, and warnings about the file.
pub fn load(argument: Option<&OsStr>) -> Result<(Topology, Vec<String>)> {
    let build =
        |recipe: &str| Ok((softib_topo::build(recipe).with_context(|| format!("{recipe:?}"))?, Vec::new()));
    let Some(path) = argument.map(Path::new) else { return build(DEFAULT_RECIPE) };
    let name = path.display().to_string();
    if name == "-" {
        read("standard input", io::stdin())
    } else if !path.exists() && softib_topo::is_recipe(&name) {
        build(&name)
    } else {
        let advice = "give the output of ibnetdiscover, or a recipe such as fat-tree:hosts=16";
        read(&name, File::open(path).map_err(|error| anyhow!("cannot open {name}: {error}; {advice}"))?)
    }
}

fn read(name: &str, file: impl Read) -> Result<(Topology, Vec<String>)> {
    let mut bytes = Vec::new();
    // One byte more lets the reader see that the file is too long.
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    let reading = softib_topo::read(&bytes).context(name.to_owned())?;
    Ok((reading.topology, reading.warnings.iter().map(|warning| format!("{name}: {warning}")).collect()))
}
