//! What the adapter says of itself. It offers only what it has: no XRC, memory windows, alternate paths, BlueFlame,
//! offloads, flow steering, Ethernet or SR-IOV.

use softib_control::guest::{Adapter, AdapterPort};
use softib_hca::limits::{MAX_READS, MAX_SGE, MAX_WR};

use crate::abi::command::GROUP_SIZE;
use crate::abi::contexts::REGION_SIZE;
use crate::abi::{PAGE, UARS, register};
use crate::eq::LOG_MAX_EQS;
use crate::memory::EntryRing;
use crate::objects::LOG_MAX_PDS;
use crate::sends::{LONGEST_MESSAGE, LONGEST_REQUEST};

pub type Report = [u8; 256];

/// Each field is an offset, a size in bytes, and a value.
fn report(fields: &[(usize, usize, u64)]) -> Report {
    let mut report = [0; _];
    for &(offset, size, value) in fields {
        report[offset..][..size].copy_from_slice(&value.to_be_bytes()[8 - size..]);
    }
    report
}

fn log(value: impl Into<u64>) -> u64 {
    value.into().max(1).ilog2().into()
}

/// For QUERY_FW. The version is ConnectX-3's last, 2.42.5000.
pub fn firmware() -> Report {
    report(&[
        (0x00, 2, 1), // The pages that it wants for its code.
        (0x02, 2, 2),
        (0x04, 2, 5000),
        (0x06, 2, 42),
        (0x0a, 2, 3), // The revision of the command interface.
        (0x0f, 1, 4), // 16 commands may be in flight.
        (0x20, 8, register::CLEAR_INTERRUPT.into()),
        (0x30, 8, register::ERROR_BUFFER.into()),
        (0x38, 4, 16), // Its length, in words.
    ])
}

/// For QUERY_ADAPTER. Programs show the board's id.
pub fn board() -> Report {
    const ID: &[u8] = b"SOFTIB";
    let mut report = [0; _];
    report[0xf0..][..ID.len()].copy_from_slice(ID);
    // The driver turns each word round.
    report[0xf0..].chunks_mut(4).for_each(<[u8]>::reverse);
    report
}

/// For QUERY_DEV_CAP. Most counts are logarithms. The driver leaves the reserved numbers alone.
pub fn capabilities(adapter: &Adapter) -> Report {
    // RC, UC and UD; SRQs; counts of bad P_Keys and Q_Keys; atomics; multicast.
    const FEATURES: u64 = 0b111 | 1 << 6 | 0b11 << 8 | 1 << 18 | 1 << 21;
    // Local and remote invalidation, and fast registration.
    const MEMORY_FEATURES: u64 = 1 << 6 | 1 << 7 | 1 << 11;
    report(&[
        (0x10, 1, log(MAX_WR)),     // Receives in an SRQ.
        (0x11, 1, log(MAX_WR) - 1), // Requests in a queue, to which the driver adds spare ones.
        (0x12, 1, 6),               // Reserved QPs.
        (0x13, 1, 24),              // QPs.
        (0x14, 1, 6 << 4),          // Reserved SRQs.
        (0x15, 1, 23),              // SRQs.
        (0x19, 1, EntryRing::MAX_LOG_SIZE.into()),
        (0x1a, 1, 7),  // Reserved CQs.
        (0x1b, 1, 24), // CQs.
        (0x1d, 1, 24), // Regions.
        (0x1e, 1, 2),  // Reserved EQs.
        (0x1f, 1, LOG_MAX_EQS.into()),
        (0x20, 1, 4 << 4), // Reserved entries for lists of pages.
        (0x22, 1, 8),      // Reserved regions.
        (0x29, 1, log(MAX_READS)),
        (0x2b, 1, log(MAX_READS)),
        (0x2f, 1, 24), // Reads in flight, over all QPs.
        (0x35, 1, 15), // The delay of an acknowledgement.
        (0x37, 1, adapter.ports.len() as u64),
        (0x38, 1, log(LONGEST_MESSAGE)),
        (0x44, 4, FEATURES),
        (0x48, 1, 1 << 4), // Reserved UARs.
        (0x49, 1, log(UARS * PAGE) - 20),
        (0x4b, 1, log(PAGE)),
        (0x51, 1, (LONGEST_REQUEST / 16 - 1) as u64), // Gather entries, of which users get no more than of the next.
        (0x52, 2, LONGEST_REQUEST as u64),
        (0x55, 1, MAX_SGE.into()),
        (0x56, 2, 512), // The longest receive.
        (0x61, 1, log(GROUP_SIZE as u64 / 4)),
        (0x63, 1, 16),     // Multicast groups.
        (0x64, 1, 4 << 4), // Reserved domains.
        (0x65, 1, LOG_MAX_PDS.into()),
        (0x67, 1, 16), // XRC domains, for which the driver makes a table even with no XRC.
        // The entries of the tables in the ICM: for reads, for QPs in three parts, and for EQs, CQs and SRQs.
        (0x80, 2, 32),
        (0x82, 2, 256),
        (0x84, 2, 128),
        (0x86, 2, 64),
        (0x88, 2, 128),
        (0x8a, 2, 128),
        (0x8c, 2, 128),
        // Those for the regions of queues, for lists of pages, and for regions.
        (0x8e, 2, REGION_SIZE as u64),
        (0x90, 2, 8),
        (0x92, 2, REGION_SIZE as u64),
        (0x94, 4, MEMORY_FEATURES),
        (0xa0, 8, 1 << 40), // The size of the ICM.
    ])
}

/// For QUERY_PORT.
pub fn port(adapter: &Adapter, port: &AdapterPort) -> Report {
    report(&[
        (0x00, 1, 1), // InfiniBand only.
        (0x01, 1, port.mtu_cap.into()),
        (0x06, 1, port.widths_supported.into()),
        // A QP's context has 7 bits for an index into either table.
        (0x07, 1, log(adapter.gid_table_len).min(7) << 4 | log(adapter.pkey_table_len).min(7)),
        (0x0a, 1, 0x77), // The tables of MACs and VLANs, which the driver makes for any port.
        (0x0b, 1, port.vl_cap.into()),
    ])
}
