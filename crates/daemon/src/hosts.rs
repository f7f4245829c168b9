//! Hosts' sysfs trees: real files, made when a host is first used.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_fabric::{Fabric, FabricView, PortStatus};
use softib_kernel::{opensm, paths, sysfs};
use softib_topo::Host;

pub struct Trees {
    directory: PathBuf,
    trees: HashMap<String, Tree>,
}

struct Tree {
    host: Host,
    /// What its files hold, so that only those that change are written.
    files: Vec<sysfs::SysfsFile>,
    ports: Vec<PortStatus>,
}

fn ports_of(host: &Host, view: &FabricView) -> Vec<PortStatus> {
    sysfs::ports(view, &host.devices).map(|(_, port)| view.port(port)).collect()
}

impl Trees {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), trees: HashMap::new() }
    }

    pub fn update(&mut self, host: &Host, fabric: &Fabric) -> io::Result<()> {
        let root = paths::host_root(&self.directory, &host.name);
        let files = sysfs::files(fabric.view(), &host.devices, |port| fabric.counters(port));
        match self.trees.get(&host.name) {
            None => create(&root, &files, sysfs::device_files(fabric.view(), &host.devices))?,
            Some(before) => {
                // A reader sees the old text or the new, and never half of one.
                let draft = root.join("draft");
                for ((path, text), _) in files.iter().zip(&before.files).filter(|(now, before)| now != before)
                {
                    fs::write(&draft, format!("{text}\n"))?;
                    fs::rename(&draft, root.join(path))?;
                }
            }
        }
        self.trees.insert(
            host.name.clone(),
            Tree { host: host.clone(), files, ports: ports_of(host, fabric.view()) },
        );
        Ok(())
    }

    /// Updates the trees of the hosts whose ports have changed.
    pub fn follow_ports(&mut self, fabric: &Fabric) -> io::Result<()> {
        let changed = self.trees.values().filter(|tree| tree.ports != ports_of(&tree.host, fabric.view()));
        let changed: Vec<_> = changed.map(|tree| tree.host.clone()).collect();
        changed.iter().try_for_each(|host| self.update(host, fabric))
    }
}

fn create(
    root: &Path,
    files: &[sysfs::SysfsFile],
    mut devices: impl Iterator<Item = String>,
) -> io::Result<()> {
    // An attempt that ran out of space may have left a part.
    let _ = fs::remove_dir_all(root);
    let place = |path: &str| -> io::Result<PathBuf> {
        let path = root.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(path)
    };
    files.iter().try_for_each(|(path, text)| fs::write(place(path)?, format!("{text}\n")))?;
    opensm::FOLDERS.iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    devices.try_for_each(|path| symlink(sysfs::STAND_IN_DEVICE, place(&path)?))
}
