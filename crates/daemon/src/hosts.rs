//! Hosts' sysfs trees: real files, made when a host is first used.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_fabric::Fabric;
use softib_kernel::{paths, sysfs};
use softib_topo::Host;

pub struct Trees {
    directory: PathBuf,
    /// What each tree's files hold, so that only those that change are written.
    written: HashMap<String, Vec<sysfs::SysfsFile>>,
}

impl Trees {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), written: HashMap::new() }
    }

    pub fn update(&mut self, host: &Host, fabric: &Fabric) -> io::Result<()> {
        let root = paths::host_root(&self.directory, &host.name);
        let files = sysfs::files(fabric.view(), &host.devices, |port| fabric.counters(port));
        match self.written.get(&host.name) {
            None => create(&root, host, &files)?,
            Some(before) => {
                // A reader sees the old text or the new, and never half of one.
                let draft = root.join("draft");
                for ((path, text), _) in files.iter().zip(before).filter(|(now, before)| now != before) {
                    fs::write(&draft, format!("{text}\n"))?;
                    fs::rename(&draft, root.join(path))?;
                }
            }
        }
        self.written.insert(host.name.clone(), files);
        Ok(())
    }
}

fn create(root: &Path, host: &Host, files: &[sysfs::SysfsFile]) -> io::Result<()> {
    // An attempt that ran out of space may have left a part.
    let _ = fs::remove_dir_all(root);
    let place = |path: &str| -> io::Result<PathBuf> {
        let path = root.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(path)
    };
    files.iter().try_for_each(|(path, text)| fs::write(place(path)?, format!("{text}\n")))?;
    sysfs::device_files(&host.devices).try_for_each(|path| symlink(sysfs::STAND_IN_DEVICE, place(&path)?))
}
