//! The attributes of a QP that decide what it receives.

use softib_shm::responder::SettingsWords;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Mtu};

use crate::verbs::{Access, PdHandle, QpKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub kind: QpKind,
    pub port: u8,
    pub pd: PdHandle,
    /// The domain of posted receives: the SRQ's, if there is one.
    pub receive_pd: PdHandle,
    pub access: Access,
    /// How many reads and atomics it takes at a time.
    pub max_reads: u8,
    pub qkey: u32,
    pub pkey_index: u16,
    pub mtu: Mtu,
    pub min_rnr_timer: u8,
    pub peer_lid: Lid,
    pub peer_gid: Gid,
    /// The hop limit of this QP's responses.
    pub hop_limit: u8,
    pub peer_qpn: Qpn,
}

impl Settings {
    pub fn to_words(self) -> SettingsWords {
        let [index_low, index_high] = self.pkey_index.to_le_bytes();
        let bytes = [
            self.kind as u8,
            self.port,
            self.mtu as u8,
            self.min_rnr_timer,
            self.max_reads,
            index_low,
            index_high,
            self.hop_limit,
        ];
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        [
            u64::from_le_bytes(bytes),
            pair(self.pd.0, self.receive_pd.0),
            pair(self.access.bits(), self.qkey),
            pair(self.peer_lid.0.into(), self.peer_qpn.get()),
            self.peer_gid.prefix,
            self.peer_gid.guid.0,
        ]
    }

    pub fn from_words([bytes, domains, keys, peer, prefix, guid]: SettingsWords) -> Option<Self> {
        let [kind, port, mtu, min_rnr_timer, max_reads, index_low, index_high, hop_limit] =
            bytes.to_le_bytes();
        Some(Self {
            kind: QpKind::from_code(kind)?,
            port,
            pd: PdHandle((domains >> 32) as u32),
            receive_pd: PdHandle(domains as u32),
            access: Access::from_bits_retain((keys >> 32) as u32),
            max_reads,
            qkey: keys as u32,
            pkey_index: u16::from_le_bytes([index_low, index_high]),
            mtu: Mtu::from_code(mtu)?,
            min_rnr_timer: min_rnr_timer & 31,
            peer_lid: Lid((peer >> 32) as u16),
            peer_gid: Gid { prefix, guid: Guid(guid) },
            hop_limit,
            peer_qpn: Qpn::new(peer as u32),
        })
    }
}
