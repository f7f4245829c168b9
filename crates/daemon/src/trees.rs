//! Hosts' sysfs trees: real files, made when a host is first used.

use std::collections::{HashMap, HashSet};
use std::hash::RandomState;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_compat::opensm;
use softib_control::folder;
use softib_fabric::{Fabric, FabricView, PortStatus};
use softib_hostnet::{Plan, host_ports};
use softib_sysfs::{Entry, SysfsFile};
use softib_topo::Host;

pub struct Trees {
    directory: PathBuf,
    plan: Plan,
    /// Hosts' boot ids come from this.
    boot: RandomState,
    /// By the host's position.
    trees: HashMap<usize, Tree>,
    /// Some tree could not be brought up to date, as on a full disk.
    is_behind: bool,
}

struct Tree {
    host: Host,
    /// What its files hold, so that only those that change are written.
    files: Vec<SysfsFile>,
    /// What they show. `None` if an update stopped half way.
    ports: Option<Vec<PortStatus>>,
}

fn ports_of(host: &Host, view: &FabricView) -> Vec<PortStatus> {
    host_ports(view, &host.devices).map(|(_, port)| view.port(port)).collect()
}

impl Trees {
    pub fn new(directory: &Path, plan: Plan) -> Self {
        Self {
            directory: directory.to_owned(),
            plan,
            boot: RandomState::new(),
            trees: HashMap::new(),
            is_behind: false,
        }
    }

    pub fn update(&mut self, position: usize, host: &Host, fabric: &Fabric) -> io::Result<()> {
        let root = folder::host_root(&self.directory, &host.name);
        let mut files = softib_sysfs::files(fabric, &host.devices);
        files.extend(softib_sysfs::net::of(&self.plan, position, fabric.view(), &host.devices, &self.boot));
        let ports = Some(ports_of(host, fabric.view()));
        let Some(tree) = self.trees.get_mut(&position) else {
            create(&root, &files)?;
            self.trees.insert(position, Tree { host: host.clone(), files, ports });
            return Ok(());
        };
        let outcome = rewrite(&root, &mut tree.files, files);
        tree.ports = ports.filter(|_| outcome.is_ok());
        self.is_behind |= outcome.is_err();
        outcome
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Updates the trees of the hosts whose ports have changed, and those that are behind.
    pub fn follow_ports(&mut self, fabric: &Fabric) -> io::Result<()> {
        let is_stale = |(_, tree): &(&usize, &Tree)| tree.ports != Some(ports_of(&tree.host, fabric.view()));
        let stale: Vec<_> = self
            .trees
            .iter()
            .filter(is_stale)
            .map(|(position, tree)| (*position, tree.host.clone()))
            .collect();
        self.is_behind = false;
        stale.iter().try_for_each(|(position, host)| self.update(*position, host, fabric))
    }
}

/// Replaces the files that differ, and keeps `written` true even if it fails.
fn rewrite(root: &Path, written: &mut [SysfsFile], wanted: Vec<SysfsFile>) -> io::Result<()> {
    // A reader sees the old text or the new, and never half of one.
    let draft = root.join("draft");
    for (written, wanted) in written.iter_mut().zip(wanted).filter(|(written, wanted)| *written != wanted) {
        if let (path, Entry::Text(text)) = &wanted {
            fs::write(&draft, format!("{text}\n"))?;
            fs::rename(&draft, root.join(path))?;
        }
        *written = wanted;
    }
    Ok(())
}

fn create(root: &Path, files: &[SysfsFile]) -> io::Result<()> {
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
