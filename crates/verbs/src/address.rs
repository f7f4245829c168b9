//! Address vectors.

use serde::{Deserialize, Serialize};
use softib_wire::{Gid, Lid, Sl};

/// Where packets go: an address handle's contents, or a connected QP's path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    pub port: u8,
    pub dlid: Lid,
    pub sl: Sl,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub global: Option<GlobalRoute>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}
