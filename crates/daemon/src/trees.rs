//! Hosts' sysfs trees: real files, made when a host is first used.
//!
//! The preload library sends a program's paths under `/sys/class/infiniband` and the like into its host's tree.
//! Files are rewritten when a port changes. Counters move all the time, so a program asks for them as it opens one.

use std::collections::{HashMap, HashSet};
use std::hash::RandomState;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_compat::opensm;
use softib_control::folder;
use softib_fabric::PortStatus;
use softib_hostnet::host_ports;
use softib_sysfs::{Entry, SysfsFile};

use crate::cluster::Cluster;
use crate::log::Log;

pub struct Trees {
    directory: PathBuf,
    /// Hosts' boot ids come from this.
    boot: RandomState,
    /// By the host's position.
    trees: HashMap<usize, Tree>,
    /// Some tree could not be brought up to date, as on a full disk.
    is_behind: bool,
}

struct Tree {
    /// What its files hold, so that only those that change are written.
    files: Vec<SysfsFile>,
    /// What they show. `None` if an update stopped half way.
    ports: Option<Vec<PortStatus>>,
}

fn ports_of(cluster: &Cluster, host: usize) -> impl Iterator<Item = PortStatus> {
    host_ports(cluster.view(), &cluster.host(host).devices).map(|(_, port)| cluster.view().port(port))
}

impl Trees {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            boot: RandomState::new(),
            trees: HashMap::new(),
            is_behind: false,
        }
    }

    /// The files show the ports' counters, so traffic must have been folded into those.
    pub fn update(&mut self, cluster: &Cluster, position: usize) -> io::Result<()> {
        let host = cluster.host(position);
        let root = folder::host_root(&self.directory, &host.name);
        let mut files = softib_sysfs::files(&cluster.fabric, &host.devices);
        files.extend(softib_sysfs::net::of(
            &cluster.plan,
            position,
            cluster.view(),
            &host.devices,
            &self.boot,
        ));
        let ports = Some(ports_of(cluster, position).collect());
        let Some(tree) = self.trees.get_mut(&position) else {
            create(&root, &files)?;
            self.trees.insert(position, Tree { files, ports });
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
    pub fn handle_port_changes(&mut self, cluster: &Cluster, log: &mut Log) {
        let is_current = |host, tree: &Tree| {
            tree.ports.as_ref().is_some_and(|shown| ports_of(cluster, host).eq(shown.iter().copied()))
        };
        let stale: Vec<_> = self
            .trees
            .iter()
            .filter(|(host, tree)| !is_current(**host, tree))
            .map(|(host, _)| *host)
            .collect();
        let was_behind = std::mem::take(&mut self.is_behind);
        match (was_behind, stale.into_iter().try_for_each(|host| self.update(cluster, host))) {
            (false, Err(error)) => {
                log.failure(&format!("hosts' sysfs files are out of date until they can be written: {error}"))
            }
            (true, Ok(())) => log.event("hosts' sysfs files are up to date again"),
            _ => {}
        }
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
