//! Hosts' sysfs trees: real files, made when a host is first used.

use std::collections::{HashMap, HashSet};
use std::hash::RandomState;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_fabric::{Fabric, FabricView, PortStatus};
use softib_kernel::net::{self, Plan};
use softib_kernel::sysfs::Entry;
use softib_kernel::{opensm, paths, sysfs};
use softib_topo::Host;

pub struct Trees {
    directory: PathBuf,
    plan: Plan,
    /// Hosts' boot ids come from this.
    boot: RandomState,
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
    pub fn new(directory: &Path, plan: Plan) -> Self {
        Self { directory: directory.to_owned(), plan, boot: RandomState::new(), trees: HashMap::new() }
    }

    pub fn update(&mut self, host: &Host, fabric: &Fabric) -> io::Result<()> {
        let root = paths::host_root(&self.directory, &host.name);
        let mut files = sysfs::files(fabric.view(), &host.devices, |port| fabric.counters(port));
        let position = self.plan.host_named(&host.name).ok_or(io::ErrorKind::NotFound)?;
        files.extend(net::files::of(&self.plan, position, fabric.view(), &host.devices, &self.boot));
        match self.trees.get(&host.name) {
            None => create(&root, &files)?,
            Some(before) => {
                // A reader sees the old text or the new, and never half of one.
                let draft = root.join("draft");
                for ((path, entry), _) in
                    files.iter().zip(&before.files).filter(|(now, before)| now != before)
                {
                    let Entry::Text(text) = entry else { continue };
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

fn create(root: &Path, files: &[sysfs::SysfsFile]) -> io::Result<()> {
    // An attempt that ran out of space may have left a part.
    let _ = fs::remove_dir_all(root);
    let mut folders = HashSet::new();
    // Most files hold the same text as another, and a second name is much cheaper than a new file.
    // They still change one by one, since a change replaces the file.
    let mut first_with: HashMap<&str, PathBuf> = HashMap::new();
    for (name, entry) in files {
        let (folder, _) = name.rsplit_once('/').unwrap_or_default();
        if folders.insert(folder) {
            fs::create_dir_all(root.join(folder))?;
        }
        let path = root.join(name);
        match entry {
            Entry::Text(text) => {
                if first_with.get(&**text).is_none_or(|first| fs::hard_link(first, &path).is_err()) {
                    fs::write(&path, format!("{text}\n"))?;
                    first_with.insert(text, path);
                }
            }
            Entry::Link(target) => symlink(target, path)?,
            Entry::Folder => fs::create_dir_all(path)?,
        }
    }
    opensm::FOLDERS.iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))
}
