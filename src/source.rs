//! What the user's `FABRIC` argument stands for: a recipe or a file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use softib_topo::{DEFAULT_RECIPE, MAX_FILE_BYTES, Topology};

pub enum Source {
    Recipe(String),
    File { name: String, bytes: Vec<u8> },
}

impl Source {
    pub fn choose(argument: Option<&OsStr>) -> Result<Self> {
        let Some(path) = argument.map(Path::new) else { return Ok(Self::Recipe(DEFAULT_RECIPE.to_owned())) };
        let name = path.display().to_string();
        if name == "-" {
            Self::read("standard input".to_owned(), io::stdin())
        } else if !path.exists() && softib_topo::is_recipe(&name) {
            Ok(Self::Recipe(name))
        } else {
            let advice = "give the output of ibnetdiscover, or a recipe such as fat-tree:hosts=16";
            let file =
                File::open(path).map_err(|error| anyhow::anyhow!("cannot open {name}: {error}; {advice}"))?;
            Self::read(name, file)
        }
    }

    pub fn read(name: String, file: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        // One byte more lets the reader see that the file is too long.
        file.take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        Ok(Self::File { name, bytes })
    }

    /// Returns the cabling, and warnings about the file.
    pub fn load(self) -> Result<(Topology, Vec<String>)> {
        match self {
            Self::Recipe(recipe) => {
                Ok((softib_topo::build(&recipe).with_context(|| format!("{recipe:?}"))?, Vec::new()))
            }
            Self::File { name, bytes } => {
                let reading = softib_topo::read(&bytes).context(name.clone())?;
                Ok((
                    reading.topology,
                    reading.warnings.iter().map(|warning| format!("{name}: {warning}")).collect(),
                ))
            }
        }
    }
}
