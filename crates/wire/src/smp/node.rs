//! The attributes of a node, and of a switch as a whole.

use super::{DATA_SIZE, Data};
use crate::layout::layout;
use crate::{Guid, Lid};

layout! {
    /// A node's name, as up to 64 bytes of text (IBA 14.2.5.2).
    pub struct NodeDescription[DATA_SIZE] {
        bytes: Data = (0, 512),
    }
}

impl NodeDescription {
    /// As many whole characters of `text` as fit.
    pub fn new(text: &str) -> Self {
        let length = (0..=DATA_SIZE).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        let mut bytes = [0; DATA_SIZE];
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { bytes }
    }

    pub fn text(&self) -> String {
        let length = self.bytes.iter().position(|&byte| byte == 0).unwrap_or(DATA_SIZE);
        String::from_utf8_lossy(&self.bytes[..length]).into_owned()
    }

    /// A description as messages show it: without outer blanks or the characters that [`is_active`](Self::is_active)
    /// finds.
    pub fn printable(text: &str) -> String {
        text.replace(Self::is_active, "").trim().to_owned()
    }

    /// Whether a terminal acts on a character, or the character can reorder a line.
    pub fn is_active(character: char) -> bool {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

layout! {
    /// A node's type and GUIDs (IBA 14.2.5.3).
    pub struct NodeInfo[DATA_SIZE] {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        node_type: u8 = (16, 8),
        port_count: u8 = (24, 8),
        system_guid: Guid = (32, 64),
        guid: Guid = (96, 64),
        port_guid: Guid = (160, 64),
        partition_cap: u16 = (224, 16),
        device_id: u16 = (240, 16),
        revision: u32 = (256, 32),
        /// The port by which the request arrived.
        local_port: u8 = (288, 8),
        vendor_id: u32 = (296, 24),
    }
}

impl NodeInfo {
    pub const ADAPTER: u8 = 1;
    pub const SWITCH: u8 = 2;
    pub const ROUTER: u8 = 3;
}

layout! {
    /// A switch's capacities and settings (IBA 14.2.5.4).
    pub struct SwitchInfo[DATA_SIZE] {
        linear_fdb_cap: u16 = (0, 16),
        random_fdb_cap: u16 = (16, 16),
        multicast_fdb_cap: u16 = (32, 16),
        linear_fdb_top: Lid = (48, 16),
        default_port: u8 = (64, 8),
        default_multicast_primary_port: u8 = (72, 8),
        default_multicast_not_primary_port: u8 = (80, 8),
        life_time: u8 = (88, 5),
        /// A link went up or down. Writing 1 clears it.
        port_state_change: bool = (93, 1),
        optimized_sl_to_vl: u8 = (94, 2),
        lids_per_port: u16 = (96, 16),
        partition_enforcement_cap: u16 = (112, 16),
        inbound_enforcement_cap: bool = (128, 1),
        outbound_enforcement_cap: bool = (129, 1),
        filter_raw_inbound_cap: bool = (130, 1),
        filter_raw_outbound_cap: bool = (131, 1),
        enhanced_port0: bool = (132, 1),
        multicast_fdb_top: Lid = (144, 16),
    }
}

layout! {
    /// The output ports of 64 consecutive LIDs. The modifier is the block's number (IBA 14.2.5.10).
    pub struct LinearForwardingBlock[DATA_SIZE] {
        ports: [u8; 64] = (0, 512),
    }
}

impl LinearForwardingBlock {
    pub const LEN: usize = 64;
    /// The entry that discards packets.
    pub const NO_PORT: u8 = 0xff;
}

layout! {
    /// For 32 consecutive multicast LIDs, which of 16 ports get a copy (IBA 14.2.5.12). Bit 0 of a mask
    /// is the port whose number is 16 times the position.
    pub struct MulticastForwardingBlock[DATA_SIZE] {
        masks: [u16; 32] = (0, 512),
    }
}

impl MulticastForwardingBlock {
    pub const LEN: usize = 32;
    pub const PORTS_PER_POSITION: usize = 16;
    /// The first LID of block 0.
    pub const FIRST_LID: Lid = Lid(0xc000);

    pub fn modifier(block: u16, position: u8) -> u32 {
        u32::from(position) << 28 | u32::from(block)
    }

    /// The block and the position that a modifier names.
    pub fn place(modifier: u32) -> (u16, u8) {
        ((modifier & 0x1ff) as u16, (modifier >> 28) as u8)
    }
}
