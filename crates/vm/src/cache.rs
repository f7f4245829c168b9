//! Where results that take seconds to find are kept between runs.

use std::env;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn folder() -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let folder = base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("softib");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// Changes when any of the files is moved or replaced.
pub fn key(files: &[&Path]) -> String {
    let mut hasher = crc32fast::Hasher::new();
    for file in files {
        hasher.update(file.as_os_str().as_bytes());
        hasher.update(format!("{:?}", fs::metadata(file).and_then(|file| file.modified()).ok()).as_bytes());
    }
    format!("{:08x}", hasher.finalize())
}
