//! The layout of the shared file: a header, nodes, ports, forwarding tables, a pool for the other
//! tables, descriptions, the RoCE ports in the order of their addresses, and the tallies.
//!
//! Clients map the file read-only, but for the tallies: counts and seeds, whose values cannot mislead the daemon.
//!
//! Fields are relaxed atomics. The epoch orders them: the daemon advances it after a change, so a
//! reader that saw part of a change finds a new epoch later. No reader ever waits for the daemon.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use softib_sys::shared_struct;
use softib_sys::shm::{self, Mapping, Rights, Shareable, Shared};
use softib_wire::Lid;
use softib_wire::smp::LinearForwardingBlock;

use crate::TransportCounter;

/// The last byte is the version of this layout.
const MAGIC: u64 = u64::from_be_bytes(*b"softibF9");
/// Sections start on page boundaries, so that a short table touches few pages.
const SECTION_ALIGNMENT: usize = 4096;

pub(crate) const TABLE_LEN: usize = Lid::MAX_UNICAST.0 as usize + 1;
/// Stands for no port, or no table.
pub(crate) const NONE: u32 = u32::MAX;

shared_struct! {
    pub(crate) struct Header {
        pub epoch: AtomicU64,
        magic: AtomicU64,
        counts: [AtomicU32; 5],
        /// The cables that are plugged in.
        pub cables: AtomicU32,
        /// Ports that have a link, and that no subnet manager has made Active yet.
        pub waiting_ports: AtomicU32,
        /// The IPv4 subnet of the RoCE ports. Its size is 0 if the adapters present InfiniBand.
        pub subnet: AtomicU32,
        pub subnet_size: AtomicU32,
        /// The first RoCE port's address.
        pub first_station: AtomicU32,
        pub lossy_ports: AtomicU32,
        pub has_capture: AtomicU32,
        /// While this is not 0, senders count their bytes, and tell the daemon when their total reaches this value.
        pub bytes_due: AtomicU64,
        /// A [`Gateway`](crate::Gateway), and the start and end of the two runs of addresses that lie beyond it.
        pub gateway: AtomicU64,
        pub spare_addresses: [AtomicU64; 2],
        pub policy: PolicyRecord,
    }
}

shared_struct! {
    /// A [`Policy`](crate::Policy).
    pub(crate) struct PolicyRecord {
        pub seed: AtomicU64,
        pub memlock_bytes: AtomicU64,
        pub memlock_kind: AtomicU32,
        pub mode: AtomicU32,
    }
}

shared_struct! {
    pub(crate) struct NodeRecord {
        pub guid: AtomicU64,
        pub system_guid: AtomicU64,
        /// The three numbers of the firmware's version, or zeros if it is unknown. The fourth keeps out padding.
        pub firmware: [AtomicU16; 4],
        /// The board's PSID, padded with zeros.
        pub board: [AtomicU8; 16],
        pub vendor_id: AtomicU32,
        /// The index of a switch's port 0, or of an adapter's port 1.
        pub first_port: AtomicU32,
        /// The index of a switch's forwarding table.
        pub table: AtomicU32,
        /// Where in the pool a switch's multicast table is, or 0 while it is empty.
        pub multicast_table: AtomicU32,
        pub description_start: AtomicU32,
        pub description_length: AtomicU32,
        /// One more than the id of the client that has a guest's QPs, or 0.
        pub guest: AtomicU32,
        /// Keeps the record free of padding.
        reserved: AtomicU32,
        pub device_id: AtomicU16,
        pub table_top: AtomicU16,
        pub multicast_top: AtomicU16,
        /// How often the node's power has gone or returned. Odd while it has no power.
        pub outages: AtomicU16,
        pub is_captured: AtomicU8,
        /// NodeInfo's code for the type.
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
        /// The SL-to-VL table of packets that leave by this port, unless it has `sl_to_vl_by_input`.
        pub sl_to_vl: AtomicU64,
        /// How many of 2^32 packets that come to this port are corrupted.
        pub loss: AtomicU64,
        /// Where in the pool the SL-to-VL tables for each input port are, or 0 while they are all the same.
        pub sl_to_vl_by_input: AtomicU32,
        /// Where in the pool its P_Key table is, or 0 while that is the default one.
        pub pkeys: AtomicU32,
        pub node: AtomicU32,
        pub peer: AtomicU32,
        pub capability_mask: AtomicU32,
        /// The port's IPv4 address, or 0 unless it presents RoCE.
        pub ipv4: AtomicU32,
        pub lid: AtomicU16,
        pub sm_lid: AtomicU16,
        pub link_downs: AtomicU16,
        pub pkey_changes: AtomicU16,
        pub reregistrations: AtomicU16,
        /// The number of its subnet, or 0 unless a router joins that to another.
        pub subnet: AtomicU16,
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
        /// The number of data VLs in operation.
        pub data_vls: AtomicU8,
        pub enforces_inbound: AtomicU8,
        pub enforces_outbound: AtomicU8,
        pub is_unplugged: AtomicU8,
        /// Nonzero if a RoCE port has mlx5's GID table.
        pub is_mlx5: AtomicU8,
        /// The code of the MTU that a RoCE port's interface allows, or 0 if it sets no limit.
        pub interface_mtu: AtomicU8,
    }
}

shared_struct! {
    /// What senders count on a port's behalf.
    pub(crate) struct PortTally {
        /// The seeds that decide whether the next data packet, and the next MAD, is corrupted.
        pub loss_seeds: [AtomicU64; 2],
        /// By [`Violation`](crate::Violation).
        pub violations: [AtomicU32; 2],
        /// By [`TransportCounter`].
        pub transport: [AtomicU32; TransportCounter::ALL.len()],
    }
}

pub(crate) struct Tallies {
    pub bytes_sent: Shared<AtomicU64>,
    pub ports: Shared<[PortTally]>,
}

shared_struct! {
    /// A linear forwarding table. Entries are inverted, so that an untouched page reads as "no port".
    pub(crate) struct Table {
        inverted: [AtomicU64; TABLE_LEN / 8],
    }
}

impl Table {
    pub fn get(&self, lid: usize) -> u8 {
        (!self.inverted[lid / 8].load(Relaxed) >> (lid % 8 * 8)) as u8
    }

    pub fn block(&self, number: usize) -> LinearForwardingBlock {
        let mut ports = [0; LinearForwardingBlock::LEN];
        for (bytes, word) in ports.as_chunks_mut().0.iter_mut().zip(self.words(number)) {
            *bytes = (!word.load(Relaxed)).to_le_bytes();
        }
        LinearForwardingBlock { ports }
    }

    pub fn set_block(&self, number: usize, block: &LinearForwardingBlock) {
        for (bytes, word) in block.ports.as_chunks().0.iter().zip(self.words(number)) {
            word.store(!u64::from_le_bytes(*bytes), Relaxed);
        }
    }

    fn words(&self, block: usize) -> &[AtomicU64] {
        const WORDS: usize = LinearForwardingBlock::LEN / 8;
        &self.inverted[block * WORDS..][..WORDS]
    }
}

pub(crate) struct Counts {
    pub nodes: usize,
    pub ports: usize,
    pub switches: usize,
    pub pool_words: usize,
    pub text_bytes: usize,
}

pub(crate) struct Memory {
    pub header: Shared<Header>,
    pub nodes: Shared<[NodeRecord]>,
    pub ports: Shared<[PortRecord]>,
    pub tables: Shared<[Table]>,
    pub pool: Shared<[AtomicU64]>,
    pub text: Shared<[AtomicU8]>,
    pub stations: Shared<[AtomicU32]>,
    pub tallies: Tallies,
    writable_tallies: OnceLock<Option<Tallies>>,
}

impl Memory {
    /// A file whose records are all zero.
    pub fn create(counts: &Counts) -> io::Result<(OwnedFd, Self)> {
        let size = section_size::<Header>(1)
            + section_size::<NodeRecord>(counts.nodes)
            + section_size::<PortRecord>(counts.ports)
            + section_size::<Table>(counts.switches)
            + section_size::<AtomicU64>(counts.pool_words)
            + section_size::<AtomicU8>(counts.text_bytes)
            + section_size::<AtomicU32>(counts.ports)
            + section_size::<AtomicU64>(1)
            + section_size::<PortTally>(counts.ports);
        let file = shm::create("softib-fabric", size as u64)?;
        let mapping = Mapping::whole(&file, Rights::ReadWrite)?;
        let header = mapping.get::<Header>(0).ok_or_else(not_a_fabric)?;
        let counts = [counts.nodes, counts.ports, counts.switches, counts.pool_words, counts.text_bytes];
        for (slot, count) in header.counts.iter().zip(counts) {
            slot.store(count.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?, Relaxed);
        }
        header.magic.store(MAGIC, Relaxed);
        Ok((file, Self::lay_over(&mapping).ok_or_else(not_a_fabric)?))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        Self::lay_over(&Mapping::whole(file, Rights::ReadOnly)?).ok_or_else(not_a_fabric)
    }

    /// Most programs never write a tally, so the pages stay read-only until one does. `None` if the system refuses.
    pub fn writable_tallies(&self) -> Option<&Tallies> {
        let Tallies { bytes_sent, ports } = &self.tallies;
        let open = || {
            Some(Tallies {
                bytes_sent: bytes_sent.clone().writable().ok()?,
                ports: ports.clone().writable().ok()?,
            })
        };
        self.writable_tallies.get_or_init(open).as_ref()
    }

    fn lay_over(mapping: &Arc<Mapping>) -> Option<Self> {
        let header = mapping.get::<Header>(0).filter(|header| header.magic.load(Relaxed) == MAGIC)?;
        let [nodes, ports, switches, pool_words, text_bytes] =
            header.counts.each_ref().map(|count| count.load(Relaxed) as usize);
        let mut offset = section_size::<Header>(1);
        Some(Self {
            header,
            nodes: next_section(mapping, &mut offset, nodes)?,
            ports: next_section(mapping, &mut offset, ports)?,
            tables: next_section(mapping, &mut offset, switches)?,
            pool: next_section(mapping, &mut offset, pool_words)?,
            text: next_section(mapping, &mut offset, text_bytes)?,
            stations: next_section(mapping, &mut offset, ports)?,
            tallies: Tallies {
                bytes_sent: next_section(mapping, &mut offset, 1)?.item(0)?,
                ports: next_section(mapping, &mut offset, ports)?,
            },
            writable_tallies: OnceLock::new(),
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
