//! Hosts' sysfs trees: real files, made when a host is first used.
//!
//! The preload library sends a program's paths under `/sys/class/infiniband` and the like into its host's tree.
//! Files are rewritten when a port changes. Counters move all the time, so a program asks for them as it opens one.
//! `exports` serves the programs that cannot ask.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::RandomState;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_compat::opensm;
use softib_control::folder;
use softib_fabric::NodeId;
use softib_sysfs::{Entry, SysfsFile};

use crate::cluster::Cluster;
use crate::log::{Kind, Log};

/// The sysfs trees of the hosts that have been used.
pub struct Trees {
    directory: PathBuf,
    /// Hosts' boot ids come from this.
    boot: RandomState,
    /// What each tree's files hold, by the host's position, so that only files that change are written.
    trees: HashMap<usize, Vec<SysfsFile>>,
    /// The host of each adapter that a tree shows.
    hosts: HashMap<NodeId, usize>,
    /// The hosts whose trees are out of date.
    stale: BTreeSet<usize>,
    /// Some tree could not be brought up to date, as on a full disk.
    is_behind: bool,
}

impl Trees {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            boot: RandomState::new(),
            trees: HashMap::new(),
            hosts: HashMap::new(),
            stale: BTreeSet::new(),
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
        let Some(written) = self.trees.get_mut(&position) else {
            create(&root, &files)?;
            self.trees.insert(position, files);
            self.hosts.extend(host.devices.iter().map(|device| (device.node, position)));
            return Ok(());
        };
        let outcome = rewrite(&root, written, files);
        match outcome {
            Ok(()) => self.stale.remove(&position),
            Err(_) => self.stale.insert(position),
        };
        self.is_behind |= outcome.is_err();
        outcome
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Notes that the tree which shows a node's ports, if there is one, is out of date.
    pub fn handle_port_change(&mut self, node: NodeId) {
        self.stale.extend(self.hosts.get(&node));
    }

    pub fn handle_counter_change(&mut self, host: usize) {
        self.stale.insert(host);
    }

    /// Whether [`Self::update_stale`] has anything to do.
    pub fn needs_update(&self) -> bool {
        self.is_behind || !self.stale.is_empty()
    }

    /// Updates the trees that are out of date, and returns how many there were.
    pub fn update_stale(&mut self, cluster: &Cluster, log: &mut Log) -> usize {
        let stale = self.stale.clone();
        let was_behind = std::mem::take(&mut self.is_behind);
        match (was_behind, stale.iter().try_for_each(|&host| self.update(cluster, host))) {
            (false, Err(error)) => log.failure(
                Kind::Fabric,
                &format!("hosts' sysfs files are out of date until they can be written: {error}"),
            ),
            (true, Ok(())) => log.event(Kind::Fabric, "hosts' sysfs files are up to date again"),
            _ => {}
        }
        stale.len()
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
