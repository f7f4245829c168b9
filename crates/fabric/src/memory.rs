//! The layout of the shared file: a header, nodes, ports, forwarding tables and descriptions.
//!
//! Fields are relaxed atomics. The epoch orders them: the daemon advances it after a change, so a
//! reader that saw part of a change finds a new epoch later. No reader ever waits for the daemon.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use softib_sys::shared_struct;
use softib_sys::shm::{self, Mapping, Shareable, Shared};
use softib_wire::Lid;

use crate::PKEY_TABLE_LEN;

/// Its last byte is the version of this layout.
const MAGIC: u64 = u64::from_be_bytes(*b"softibF1");
/// Sections start on page boundaries, so that a short table touches few pages.
const SECTION_ALIGNMENT: usize = 4096;

pub(crate) const TABLE_LEN: usize = Lid::MAX_UNICAST.0 as usize + 1;
/// Stands for no port, or no table.
pub(crate) const NONE: u32 = u32::MAX;

shared_struct! {
    pub(crate) struct Header {
        pub epoch: AtomicU64,
        magic: AtomicU64,
        counts: [AtomicU32; 4],
    }
}

shared_struct! {
    pub(crate) struct NodeRecord {
        pub guid: AtomicU64,
        pub system_guid: AtomicU64,
        pub vendor_id: AtomicU32,
        /// The index of a switch's port 0, or of an adapter's port 1.
        pub first_port: AtomicU32,
        /// The index of a switch's forwarding table.
        pub table: AtomicU32,
        pub description_start: AtomicU32,
        pub description_length: AtomicU32,
        pub device_id: AtomicU16,
        pub table_top: AtomicU16,
        /// NodeInfo's code.
        pub node_type: AtomicU8,
        pub port_count: AtomicU8,
        /// Nonzero if another node's description reads the same.
        pub description_repeats: AtomicU8,
    }
}

shared_struct! {
    pub(crate) struct PortRecord {
        pub guid: AtomicU64,
        pub gid_prefix: AtomicU64,
        pub node: AtomicU32,
        pub peer: AtomicU32,
        pub capability_mask: AtomicU32,
        pub lid: AtomicU16,
        pub sm_lid: AtomicU16,
        pub number: AtomicU8,
        /// Written last and read first, so that an Active port is never seen without its addresses.
        pub state: AtomicU8,
        pub physical: AtomicU8,
        pub width: AtomicU8,
        pub speed: AtomicU8,
        pub mtu: AtomicU8,
        pub lmc: AtomicU8,
        pub sm_sl: AtomicU8,
        pub subnet_timeout: AtomicU8,
        pub vl_cap: AtomicU8,
        pub pkeys: [AtomicU16; PKEY_TABLE_LEN as usize],
    }
}

shared_struct! {
    /// A linear forwarding table. Entries are inverted, so that an untouched page reads as "no port".
    pub(crate) struct Table {
        inverted: [AtomicU8; TABLE_LEN],
    }
}

impl Table {
    pub fn get(&self, lid: usize) -> u8 {
        !self.inverted[lid].load(Relaxed)
    }

    pub fn set(&self, lid: usize, port: u8) {
        self.inverted[lid].store(!port, Relaxed);
    }
}

pub(crate) struct Counts {
    pub nodes: usize,
    pub ports: usize,
    pub switches: usize,
    pub text_bytes: usize,
}

pub(crate) struct Memory {
    pub header: Shared<Header>,
    pub nodes: Shared<[NodeRecord]>,
    pub ports: Shared<[PortRecord]>,
    pub tables: Shared<[Table]>,
    pub text: Shared<[AtomicU8]>,
}

impl Memory {
    /// A file whose records are all zero.
    pub fn create(counts: &Counts) -> io::Result<(OwnedFd, Self)> {
        let size = section_size::<Header>(1)
            + section_size::<NodeRecord>(counts.nodes)
            + section_size::<PortRecord>(counts.ports)
            + section_size::<Table>(counts.switches)
            + section_size::<AtomicU8>(counts.text_bytes);
        let file = shm::create("softib-fabric", size as u64)?;
        let mapping = Mapping::whole(&file)?;
        let header = mapping.get::<Header>(0).ok_or_else(not_a_fabric)?;
        let counts = [counts.nodes, counts.ports, counts.switches, counts.text_bytes];
        for (slot, count) in header.counts.iter().zip(counts) {
            slot.store(count.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?, Relaxed);
        }
        header.magic.store(MAGIC, Relaxed);
        Ok((file, Self::lay_over(&mapping).ok_or_else(not_a_fabric)?))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Self::lay_over(&Mapping::whole(file)?).ok_or_else(not_a_fabric)
    }

    fn lay_over(mapping: &Arc<Mapping>) -> Option<Self> {
        let header = mapping.get::<Header>(0).filter(|header| header.magic.load(Relaxed) == MAGIC)?;
        let [nodes, ports, switches, text_bytes] =
            header.counts.each_ref().map(|count| count.load(Relaxed) as usize);
        let mut offset = section_size::<Header>(1);
        Some(Self {
            header,
            nodes: next_section(mapping, &mut offset, nodes)?,
            ports: next_section(mapping, &mut offset, ports)?,
            tables: next_section(mapping, &mut offset, switches)?,
            text: next_section(mapping, &mut offset, text_bytes)?,
        })
    }
}

fn section_size<T>(count: usize) -> usize {
    (size_of::<T>() * count).next_multiple_of(SECTION_ALIGNMENT)
}

fn next_section<T: Shareable>(
    mapping: &Arc<Mapping>,
    offset: &mut usize,
    count: usize,
) -> Option<Shared<[T]>> {
    let section = mapping.slice(*offset, count)?;
    *offset += section_size::<T>(count);
    Some(section)
}

fn not_a_fabric() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the file does not hold a fabric of this version of softib")
}
