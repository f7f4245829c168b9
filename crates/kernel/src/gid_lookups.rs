//! Look-ups in a port's GID table that show a program to expect another kind of port.
//!
//! They succeed, with an empty GID, so the program fails later and in its own words.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use softib_control::command::GidSearch;
use softib_hca::ROCE_ADVICE;
use softib_hostnet::{Host, program_name};
use softib_wire::roce::{LinkLayer, RoceDriver};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidLookup {
    /// The index, and the table that the device would have on Ethernet.
    Entry(u8, RoceDriver),
    Attributes,
    /// The port's LMC, which only code that is written for InfiniBand reads. hwloc does, and then lists the GIDs.
    LidMask,
}

const SEEN_ENTRY: u8 = 1;
const REMARKED: u8 = 1 << 1;
const READ_LID_MASK: u8 = 1 << 2;
const SEARCHED: u8 = 1 << 3;
static SO_FAR: AtomicU8 = AtomicU8::new(0);

impl GidLookup {
    /// It allocates nothing.
    pub fn of(path: &[u8]) -> Option<Self> {
        if path.ends_with(b"/lid_mask_count") {
            return Some(Self::LidMask);
        }
        let mut parts = path.rsplit(|byte| *byte == b'/');
        let index = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
        match [parts.next()?, parts.next()?] {
            [b"gids", _] => Some(Self::Entry(index, RoceDriver::of_device(parts.nth(1).unwrap_or_default()))),
            [_, b"gid_attrs"] => Some(Self::Attributes),
            _ => None,
        }
    }

    /// Going straight to an empty entry is a failure. A search of the table is not logged, since programs that take
    /// either kind of port make it too: the daemon keeps it until it knows more. A process makes one remark at most.
    pub fn remark_on(self, host: &Host) {
        if self == Self::LidMask {
            SO_FAR.fetch_or(READ_LID_MASK, Relaxed);
            return;
        }
        let is_first_entry =
            matches!(self, Self::Entry(..)) && SO_FAR.fetch_or(SEEN_ENTRY, Relaxed) & SEEN_ENTRY == 0;
        if matches!(self, Self::Entry(0, _)) || SO_FAR.load(Relaxed) & REMARKED != 0 {
            return;
        }
        let Some(link_layer) = host.network().map(|network| network.plan.link_layer()) else { return };
        let what = match (link_layer, self) {
            (LinkLayer::Ethernet, Self::Entry(index, driver))
                if is_first_entry && index >= driver.entries_in_use() =>
            {
                let cure = if driver == RoceDriver::Rxe {
                    ". With --device-name mlx5_0 it has mlx5's four"
                } else {
                    ""
                };
                format!(
                    "asked for GID index {index}, which is empty: the RoCE port has {}{cure}",
                    driver.indexes()
                )
            }
            (LinkLayer::Ethernet, _) => return,
            (LinkLayer::InfiniBand, Self::Entry(index, _)) if is_first_entry => {
                format!(
                    "asked for GID index {index}, which is empty: an InfiniBand port has one GID, at index 0. {ROCE_ADVICE}"
                )
            }
            (LinkLayer::InfiniBand, _) if SO_FAR.load(Relaxed) & READ_LID_MASK != 0 => return,
            (LinkLayer::InfiniBand, _) => {
                SO_FAR.fetch_or(REMARKED | SEARCHED, Relaxed);
                return host.notify(GidSearch::Made { host: host.name.clone(), program: program_name() });
            }
        };
        SO_FAR.fetch_or(REMARKED, Relaxed);
        host.explain(&format!("{} {what}", program_name()));
    }
}

/// Whether the daemon has heard of a search by this process, and so wants to know how it ends.
pub fn has_searched() -> bool {
    SO_FAR.load(Relaxed) & SEARCHED != 0
}

pub fn report_exit(host: &Host, status: i32) {
    host.notify(GidSearch::Exited { has_failed: status != 0 });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gid_tables_files_are_lookups() {
        let of = |rest: &str| GidLookup::of(format!("/sys/class/infiniband/hca0/ports/1/{rest}").as_bytes());
        assert_eq!(of("gids/3"), Some(GidLookup::Entry(3, RoceDriver::Rxe)));
        assert_eq!(of("gid_attrs/ndevs/0"), Some(GidLookup::Attributes));
        assert_eq!(of("lid_mask_count"), Some(GidLookup::LidMask));
        assert_eq!(["gids", "gids/", "pkeys/1", "gid_attrs/types"].map(of), [None; 4]);
    }
}
