//! Look-ups in a port's GID table that show a program to expect another kind of port.
//!
//! They succeed, with an empty GID, so the program fails later and in its own words.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use softib_hca::ROCE_ADVICE;
use softib_hostnet::{Host, program_name};
use softib_wire::roce::LinkLayer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidLookup {
    Entry(u8),
    Attributes,
}

const SEEN_ENTRY: u8 = 1;
const REMARKED: u8 = 1 << 1;
static SO_FAR: AtomicU8 = AtomicU8::new(0);

impl GidLookup {
    /// It allocates nothing.
    pub fn of(path: &[u8]) -> Option<Self> {
        let mut parts = path.rsplit(|byte| *byte == b'/');
        let index = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
        match [parts.next()?, parts.next()?] {
            [b"gids", _] => Some(Self::Entry(index)),
            [_, b"gid_attrs"] => Some(Self::Attributes),
            _ => None,
        }
    }

    /// Going straight to an empty entry is a failure. A search of the table is only an event, since programs that
    /// take either kind of port make it too. A process gets one line of the log at most.
    pub fn remark_on(self, host: &Host) {
        let is_first_entry =
            matches!(self, Self::Entry(_)) && SO_FAR.fetch_or(SEEN_ENTRY, Relaxed) & SEEN_ENTRY == 0;
        if self == Self::Entry(0) || SO_FAR.load(Relaxed) & REMARKED != 0 {
            return;
        }
        let Some(link_layer) = host.network().map(|network| network.plan.link_layer()) else { return };
        let what = match (link_layer, self) {
            (LinkLayer::Ethernet, Self::Entry(index @ 2..)) if is_first_entry => format!(
                "asked for GID index {index}, which is empty: a RoCE port has its link-local GID at index 0, and its \
                 IPv4 one at index 1"
            ),
            (LinkLayer::Ethernet, _) => return,
            (LinkLayer::InfiniBand, Self::Entry(index)) if is_first_entry => {
                format!(
                    "asked for GID index {index}, which is empty: an InfiniBand port has one GID, at index 0. {ROCE_ADVICE}"
                )
            }
            (LinkLayer::InfiniBand, _) => {
                format!(
                    "searched the GID table, which on an InfiniBand port has no IP address and no interface. {ROCE_ADVICE}"
                )
            }
        };
        SO_FAR.fetch_or(REMARKED, Relaxed);
        let text = format!("{} {what}", program_name());
        if is_first_entry { host.explain(&text) } else { host.note(&text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gid_tables_files_are_lookups() {
        let of = |rest: &str| GidLookup::of(format!("/sys/class/infiniband/hca0/ports/1/{rest}").as_bytes());
        assert_eq!(of("gids/3"), Some(GidLookup::Entry(3)));
        assert_eq!(of("gid_attrs/ndevs/0"), Some(GidLookup::Attributes));
        assert_eq!(["gids", "gids/", "pkeys/1", "gid_attrs/types"].map(of), [None; 4]);
    }
}
