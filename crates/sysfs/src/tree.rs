//! A list of files, links and folders, which the daemon makes real.

use std::fmt::Display;

/// What a path holds: a file, a link or a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A file's contents, less the final newline.
    Text(String),
    /// A symbolic link's target.
    Link(String),
    Folder,
}

/// A path below the host's root, and what is there.
pub type SysfsFile = (String, Entry);

/// A list of files that is being built.
#[derive(Debug, Default)]
pub struct Tree(pub Vec<SysfsFile>);

impl Tree {
    pub fn texts<N: Display, T: Display>(&mut self, folder: &str, files: impl IntoIterator<Item = (N, T)>) {
        let entry = |(name, text): (N, T)| (format!("{folder}/{name}"), Entry::Text(text.to_string()));
        self.0.extend(files.into_iter().map(entry));
    }

    /// Links one path below the root to another. As in sysfs the link is relative, and climbs far
    /// enough to name its target: programs take a device's address from the link's last part.
    pub fn link(&mut self, path: &str, target: &str) {
        let (folder, _) = path.rsplit_once('/').unwrap_or_default();
        let (above_target, _) = target.rsplit_once('/').unwrap_or_default();
        let common = folder.split('/').zip(above_target.split('/')).take_while(|(a, b)| a == b).count();
        let up = folder.split('/').skip(common).map(|_| "..");
        let parts: Vec<_> = up.chain(target.split('/').skip(common)).collect();
        self.0.push((path.to_owned(), Entry::Link(parts.join("/"))));
    }

    pub fn folder(&mut self, path: &str) {
        self.0.push((path.to_owned(), Entry::Folder));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_relative_and_end_in_their_targets_name() {
        let mut tree = Tree::default();
        tree.link("sys/class/net/ib0", "sys/devices/card/net/ib0");
        tree.link("sys/devices/card/net/ib0/device", "sys/devices/card");
        let targets: Vec<_> = tree.0.into_iter().map(|(_, entry)| entry).collect();
        assert_eq!(targets, ["../../devices/card/net/ib0", "../../../card"].map(|to| Entry::Link(to.into())));
    }
}
