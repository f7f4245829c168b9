//! A kernel's modules: their index, which `modprobe` needs, and those that init loads itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::{Kernel, cache};

const DEPENDENCIES: &str = "modules.dep";
/// What a package has for `depmod` to read.
const SOURCES: [&str; 4] = ["kernel", "modules.order", "modules.builtin", "modules.builtin.modinfo"];

pub struct Modules {
    folder: PathBuf,
    /// The folder with `depmod`'s files.
    pub index: PathBuf,
    /// For each name: the files that it needs, in the order of loading, and then its own.
    files: BTreeMap<String, Vec<String>>,
    built_in: BTreeSet<String>,
}

impl Modules {
    /// A package that was only unpacked has no index. One is then made in the cache, which takes some seconds.
    pub fn of(kernel: &Kernel, overlays: &[PathBuf]) -> Result<Self> {
        let folder = kernel.modules.clone();
        let index = match folder.join(DEPENDENCIES).exists() {
            true => folder.clone(),
            false => cached_index(kernel, overlays).with_context(|| {
                format!("{} has no {DEPENDENCIES}, and none can be made", folder.display())
            })?,
        };
        let path = index.join(DEPENDENCIES);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let files = text.lines().filter_map(|line| line.split_once(':')).map(|(file, needed)| {
            (name_of(file), needed.split_whitespace().rev().chain([file]).map(str::to_owned).collect())
        });
        let built_in = fs::read_to_string(folder.join("modules.builtin")).unwrap_or_default();
        Ok(Self { folder, index, files: files.collect(), built_in: built_in.lines().map(name_of).collect() })
    }

    /// The files to load for these modules, in order.
    pub fn files_for(&self, names: &[&str]) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for name in names.iter().filter(|name| !self.built_in.contains(**name)) {
            let lacking = || format!("the kernel in {} has no module {name}", self.folder.display());
            for file in self.files.get(*name).with_context(lacking)? {
                if !files.contains(file) {
                    files.push(file.clone());
                }
            }
        }
        Ok(files)
    }

    /// Decompresses a module, which an emulated processor would take ten times as long to do.
    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        let path = self.folder.join(file);
        let read = || -> Result<_> {
            let (stored, mut plain) = (fs::read(&path)?, Vec::new());
            match file.rsplit('.').next() {
                Some("ko") => return Ok(stored),
                Some("xz") => lzma_rust2::XzReader::new(&stored[..], true).read_to_end(&mut plain)?,
                Some("zst") => {
                    ruzstd::decoding::StreamingDecoder::new(&stored[..])?.read_to_end(&mut plain)?
                }
                _ => bail!("only xz and zstd are understood"),
            };
            Ok(plain)
        };
        read().with_context(|| format!("cannot read the module {}", path.display()))
    }
}

pub fn name_of(file: &str) -> String {
    let base = file.rsplit('/').next().unwrap_or(file);
    base.split('.').next().unwrap_or(base).replace('-', "_")
}

/// The program behind `depmod` and `modprobe`, which may be in an overlay.
pub fn find_kmod(overlays: &[PathBuf]) -> Option<PathBuf> {
    let unpacked = overlays.iter().flat_map(|overlay| ["usr/bin", "bin"].map(|folder| overlay.join(folder)));
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(unpacked).map(|folder| folder.join("kmod")).find(|kmod| kmod.is_file())
}

fn cached_index(kernel: &Kernel, overlays: &[PathBuf]) -> Result<PathBuf> {
    let cache = cache::folder()?;
    let index = cache.join(format!("modules-{}-{}", kernel.version, cache::key(&[&kernel.modules])));
    if index.exists() {
        return Ok(index);
    }
    let kmod = find_kmod(overlays).context("the package kmod is neither installed nor in an overlay")?;
    let base = tempfile::tempdir_in(&cache)?;
    let draft = base.path().join("lib/modules").join(&kernel.version);
    fs::create_dir_all(&draft)?;
    // Some builds of kmod look under /usr.
    symlink(".", base.path().join("usr"))?;
    SOURCES.iter().try_for_each(|name| symlink(kernel.modules.join(name), draft.join(name)))?;
    depmod(&kmod, base.path(), &kernel.version)?;
    SOURCES.iter().try_for_each(|name| fs::remove_file(draft.join(name)))?;
    // Another guest may have made it meanwhile.
    fs::rename(draft, &index).or_else(|error| if index.exists() { Ok(()) } else { Err(error) })?;
    Ok(index)
}

fn depmod(kmod: &Path, base: &Path, version: &str) -> Result<()> {
    let mut command = Command::new(kmod);
    softib_sys::process::die_with_parent(command.arg0("depmod").arg("-b").arg(base).arg(version));
    let output = command.output().with_context(|| format!("cannot run {}", kmod.display()))?;
    ensure!(output.status.success(), "depmod failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
