//! Tells file systems that keep their files on a disk from those that are memory.

use std::io::{BufRead, BufReader};

use crate::maps::Listing;

const IN_MEMORY: [&str; 5] = ["tmpfs", "devtmpfs", "hugetlbfs", "ramfs", "rootfs"];

/// Whether the file system with these major and minor numbers writes changed pages back to some storage.
pub fn writes_back(device: (u32, u32)) -> bool {
    // One with no block device has the major number 0. That includes Btrfs, NFS and overlays.
    device.0 != 0
        || Listing::open("/proc/thread-self/mountinfo")
            .is_ok_and(|mounts| is_listed_as_storage(BufReader::new(&mounts), device))
}

/// The kernel's own mounts, which hold memfds, SysV segments and shared anonymous memory, are not listed.
fn is_listed_as_storage(mounts: impl BufRead, (major, minor): (u32, u32)) -> bool {
    let numbers = format!("{major}:{minor}");
    mounts.split(b'\n').map_while(Result::ok).any(|line| {
        let line = String::from_utf8_lossy(&line);
        let kind = || line.split_once(" - ")?.1.split(' ').next();
        line.split(' ').nth(2) == Some(&numbers) && kind().is_some_and(|kind| !IN_MEMORY.contains(&kind))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlay_is_storage_and_tmpfs_and_unlisted_mounts_are_not() {
        let mounts =
            "30 1 0:40 / / rw shared:1 - overlay overlay rw\n31 30 0:4 / /dev/shm rw - tmpfs shm rw\n";
        let answers = [40, 4, 1].map(|minor| is_listed_as_storage(mounts.as_bytes(), (0, minor)));
        assert_eq!(answers, [true, false, false]);
    }
}
