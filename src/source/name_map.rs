//! `--node-name-map`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use softib_topo::NameMap;

use super::Source;

#[derive(Args, Clone, Default)]
pub struct NodeNames {
    /// Name nodes by this file of lines like 0x0002c90300000020 "leaf1", as the diagnostics do
    #[arg(long, value_name = "FILE")]
    node_name_map: Option<PathBuf>,
}

/// A map that has been read, which may serve several fabrics.
#[derive(Default)]
pub struct Naming {
    pub map: NameMap,
    name: String,
    warnings: std::cell::Cell<Vec<String>>,
}

impl NodeNames {
    pub fn path(&self) -> Option<&Path> {
        self.node_name_map.as_deref()
    }

    pub fn read(&self) -> Result<Naming> {
        let Some(path) = self.path() else { return Ok(Naming::default()) };
        let name = super::name(path);
        let (map, warnings) =
            NameMap::read(super::open(path, "give a file of GUIDs and names")?).context(name.clone())?;
        let warnings = Vec::from_iter(warnings.iter().map(|warning| format!("{name}: {warning}")));
        Ok(Naming { map, name, warnings: warnings.into() })
    }
}

impl Naming {
    /// Names a fabric's nodes.
    pub(super) fn apply(&self, source: &mut Source, fabric: &str) {
        let is_used = self.map.apply(&mut source.topology) != 0;
        source.warnings.extend(self.warnings(is_used, fabric));
    }

    /// What to say once a fabric has been named. The map's own warnings go with the first fabric.
    pub fn warnings(&self, is_used: bool, fabric: &str) -> Vec<String> {
        let mut warnings = self.warnings.take();
        if !is_used && !self.map.is_empty() {
            warnings.push(format!("{}: none of its GUIDs is in {fabric}", self.name));
        }
        warnings
    }
}
