//! The file of `--tables-out`, which a reader never sees half written.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use softib_route::{Tables, write_dump};
use softib_topo::Topology;
use tempfile::NamedTempFile;

pub struct TablesFile {
    path: PathBuf,
    /// A pipe or a device is written to, never replaced.
    is_stream: bool,
}

impl TablesFile {
    /// Finds out whether the file can be written, before the subnet is touched.
    pub fn prepare(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "cannot write the tables to {path:?}, which is a folder; name a file");
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Ok(Self { path: path.to_owned(), is_stream: true });
        }
        let file = Self { path: path.canonicalize().unwrap_or_else(|_| path.to_owned()), is_stream: false };
        file.draft().with_context(|| file.cannot_write())?;
        Ok(file)
    }

    pub fn write(&self, topology: &Topology, tables: &Tables) -> Result<()> {
        let write = || {
            if self.is_stream {
                return write_dump(topology, tables, File::create(&self.path)?);
            }
            let draft = self.draft()?;
            write_dump(topology, tables, draft.as_file())?;
            draft.persist(&self.path)?;
            Ok(())
        };
        write().with_context(|| self.cannot_write())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".softib-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write the tables to {:?}", self.path)
    }
}
