//! The attributes of a port, and how they spell a link's rate.

use super::DATA_SIZE;
use crate::layout::layout;
use crate::{Guid, Lid, Pkey, Rate, Sl, Speed, Width};

/// Bits of [`PortInfo::capability_mask`].
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const TRAPS: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SM_DISABLED: u32 = 1 << 10;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const MASK2: u32 = 1 << 15;
    pub const COMMUNICATION_MANAGEMENT: u32 = 1 << 16;
    pub const SNMP_TUNNELING: u32 = 1 << 17;
    pub const DEVICE_MANAGEMENT: u32 = 1 << 19;
    pub const VENDOR_CLASS: u32 = 1 << 20;
    /// An M_Key trap tells the directed route of the offending request.
    pub const DIRECTED_ROUTE_NOTICE: u32 = 1 << 21;
    /// A change to the capability mask raises trap 144.
    pub const CAPABILITY_MASK_NOTICE: u32 = 1 << 22;
    pub const BOOT_MANAGEMENT: u32 = 1 << 23;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    pub const MULTICAST_FDB_TOP: u32 = 1 << 30;
}

/// Bits of [`PortInfo::capability_mask2`].
pub mod capability2 {
    pub const PORT_INFO_EXTENDED: u16 = 1 << 1;
    pub const WIDTH_2X: u16 = 1 << 4;
    pub const HDR: u16 = 1 << 5;
    pub const NDR: u16 = 1 << 10;
    pub const EXTENDED_SPEEDS2: u16 = 1 << 11;
    pub const XDR: u16 = 1 << 12;
}

layout! {
    /// A port's addresses, state and link settings. The modifier is the port's number (IBA 14.2.5.6). Of a switch's
    /// ports, only port 0 has keys, addresses and capability masks.
    pub struct PortInfo[DATA_SIZE] {
        m_key: u64 = (0, 64),
        gid_prefix: u64 = (64, 64),
        lid: Lid = (128, 16),
        sm_lid: Lid = (144, 16),
        capability_mask: u32 = (160, 32),
        diag_code: u16 = (192, 16),
        m_key_lease_period: u16 = (208, 16),
        /// The port by which the request arrived.
        local_port: u8 = (224, 8),
        width_enabled: u8 = (232, 8),
        width_supported: u8 = (240, 8),
        width_active: u8 = (248, 8),
        speed_supported: u8 = (256, 4),
        state: u8 = (260, 4),
        physical_state: u8 = (264, 4),
        link_down_default_state: u8 = (268, 4),
        m_key_protect_bits: u8 = (272, 2),
        lmc: u8 = (277, 3),
        speed_active: u8 = (280, 4),
        speed_enabled: u8 = (284, 4),
        neighbor_mtu: u8 = (288, 4),
        sm_sl: Sl = (292, 4),
        vl_cap: u8 = (296, 4),
        init_type: u8 = (300, 4),
        vl_high_limit: u8 = (304, 8),
        vl_arbitration_high_cap: u8 = (312, 8),
        vl_arbitration_low_cap: u8 = (320, 8),
        init_type_reply: u8 = (328, 4),
        mtu_cap: u8 = (332, 4),
        vl_stall_count: u8 = (336, 3),
        hoq_life: u8 = (339, 5),
        operational_vls: u8 = (344, 4),
        partition_enforcement_inbound: bool = (348, 1),
        partition_enforcement_outbound: bool = (349, 1),
        filter_raw_inbound: bool = (350, 1),
        filter_raw_outbound: bool = (351, 1),
        m_key_violations: u16 = (352, 16),
        pkey_violations: u16 = (368, 16),
        qkey_violations: u16 = (384, 16),
        guid_cap: u8 = (400, 8),
        client_reregister: bool = (408, 1),
        multicast_pkey_trap_suppression: u8 = (409, 2),
        subnet_timeout: u8 = (411, 5),
        response_time: u8 = (419, 5),
        local_phy_errors: u8 = (424, 4),
        overrun_errors: u8 = (428, 4),
        max_credit_hint: u16 = (432, 16),
        speed_ext2_active: u8 = (449, 2),
        speed_ext2_supported: u8 = (451, 2),
        speed_ext2_enabled: u8 = (453, 3),
        round_trip_latency: u32 = (456, 24),
        capability_mask2: u16 = (480, 16),
        speed_ext_active: u8 = (496, 4),
        speed_ext_supported: u8 = (500, 4),
        speed_ext_enabled: u8 = (507, 5),
    }
}

/// A speed's bit in the base, extended and second extended fields. A field that cannot name the
/// speed holds its own fastest, for the sake of readers that know no later field.
fn speed_bits(speed: Speed) -> [u8; 3] {
    match speed {
        Speed::Sdr => [1, 0, 0],
        Speed::Ddr => [2, 0, 0],
        Speed::Qdr | Speed::Fdr10 => [4, 0, 0],
        Speed::Fdr => [4, 1, 0],
        Speed::Edr => [4, 2, 0],
        Speed::Hdr => [4, 4, 0],
        Speed::Ndr => [4, 8, 0],
        Speed::Xdr => [4, 8, 1],
    }
}

impl PortInfo {
    /// The modifier's bit SMSupportsExtendedSpeeds. Without it, some agents show an FDR or faster link as QDR.
    pub const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

    /// The bits to add to a port's number in a modifier, given that this port holds the capability masks. An agent from
    /// before the extended speeds gets none, since it may take them for part of the port's number.
    pub fn modifier_flags(&self) -> u32 {
        if self.capability_mask & capability::EXTENDED_SPEEDS != 0 { Self::KNOWS_EXTENDED_SPEEDS } else { 0 }
    }

    /// Whether an end port that was read without its [flags](Self::modifier_flags) must be read again with them.
    pub fn may_hide_its_speed(&self) -> bool {
        self.modifier_flags() != 0 && (self.speed_ext_active == 0 || self.speed_ext_supported == 0)
    }

    /// A Set that changes nothing. Zero means "no change" in the fields that command the link.
    pub fn unchanged(&self) -> Self {
        Self {
            state: 0,
            physical_state: 0,
            link_down_default_state: 0,
            width_enabled: 0,
            speed_enabled: 0,
            speed_ext_enabled: 0,
            speed_ext2_enabled: 0,
            client_reregister: false,
            ..*self
        }
    }

    /// Makes `rate` active, with the slower speeds supported and enabled too.
    pub fn set_rate(&mut self, rate: Rate) {
        self.set_active_rate(rate);
        let supported = speed_bits(rate.speed).map(|bit| (bit << 1).saturating_sub(1));
        [self.speed_supported, self.speed_ext_supported, self.speed_ext2_supported] = supported;
        [self.speed_enabled, self.speed_ext_enabled, self.speed_ext2_enabled] = supported;
    }

    pub fn set_active_rate(&mut self, rate: Rate) {
        [self.speed_active, self.speed_ext_active, self.speed_ext2_active] = speed_bits(rate.speed);
        self.width_active = rate.width.bit();
    }

    /// Whether the port may train to a speed. FDR10 needs QDR enabled, and XDR needs NDR, since that is how older
    /// readers see them.
    pub fn enables(&self, speed: Speed) -> bool {
        match speed_bits(speed) {
            [base, 0, _] => self.speed_enabled & base != 0,
            [_, ext, ext2] => self.speed_ext_enabled & ext != 0 && self.speed_ext2_enabled & ext2 == ext2,
        }
    }

    /// Adds the capabilities without which readers would ignore the fields that spell `rate`.
    pub fn advertise(&mut self, rate: Rate) {
        let bit = |applies: bool, bit: u16| if applies { bit } else { 0 };
        self.capability_mask2 |= bit(rate.width == Width::X2, capability2::WIDTH_2X)
            | bit(rate.speed >= Speed::Hdr, capability2::HDR)
            | bit(rate.speed >= Speed::Ndr, capability2::NDR)
            | bit(rate.speed >= Speed::Xdr, capability2::EXTENDED_SPEEDS2 | capability2::XDR);
        if rate.speed >= Speed::Fdr {
            self.capability_mask |= capability::EXTENDED_SPEEDS;
        }
        if self.capability_mask2 != 0 {
            self.capability_mask |= capability::MASK2;
        }
    }

    /// The best rate that the port supports, read as [`rate`](Self::rate) reads the active one.
    pub fn best_rate(&self, capable: &PortInfo) -> Option<Rate> {
        let highest = |bits: u8| bits.checked_ilog2().map_or(0, |bit| 1 << bit);
        let best = PortInfo {
            width_active: Width::ALL
                .into_iter()
                .rfind(|width| self.width_supported & width.bit() != 0)?
                .bit(),
            speed_active: highest(self.speed_supported),
            speed_ext_active: highest(self.speed_ext_supported),
            speed_ext2_active: highest(self.speed_ext2_supported),
            ..*self
        };
        best.rate(capable)
    }

    /// The active rate, given the port that holds the capability masks: this one, or its switch's port 0. FDR10 reads
    /// as QDR: only [`MlnxExtPortInfo`] tells them apart.
    pub fn rate(&self, capable: &PortInfo) -> Option<Rate> {
        let has_ext = capable.capability_mask & capability::EXTENDED_SPEEDS != 0;
        let has_ext2 = capable.capability_mask & capability::MASK2 != 0
            && capable.capability_mask2 & capability2::EXTENDED_SPEEDS2 != 0;
        let (field, bit) = match (self.speed_ext_active, self.speed_ext2_active) {
            (_, bit @ 1..) if has_ext2 => (2, bit),
            (bit @ 1.., _) if has_ext => (1, bit),
            _ => (0, self.speed_active),
        };
        Some(Rate {
            width: Width::ALL.into_iter().find(|width| width.bit() == self.width_active)?,
            speed: Speed::ALL.into_iter().find(|&speed| speed_bits(speed)[field] == bit)?,
        })
    }
}

layout! {
    /// Mellanox's vendor attribute, the only place where FDR10 shows. The modifier is the port's number.
    pub struct MlnxExtPortInfo[DATA_SIZE] {
        state_change_enable: u8 = (24, 8),
        speed_supported: u8 = (56, 8),
        speed_enabled: u8 = (88, 8),
        speed_active: u8 = (120, 8),
    }
}

impl MlnxExtPortInfo {
    pub const VENDOR_ID: u32 = 0x2c9;
    pub const FDR10: u8 = 1;
}

layout! {
    /// 32 entries of a P_Key table. The modifier holds the block's number in its low half and, on a
    /// switch, the port's number in its high half (IBA 14.2.5.7).
    pub struct PkeyBlock[DATA_SIZE] {
        keys: [Pkey; 32] = (0, 512),
    }
}

impl PkeyBlock {
    pub const LEN: usize = 32;

    /// A table's first block, with the default partition alone.
    pub fn default_partition() -> Self {
        let mut block = Self::default();
        block.keys[0] = Pkey::DEFAULT;
        block
    }
}

layout! {
    /// Eight of an end port's GUIDs. The modifier is the block's number (IBA 14.2.5.5).
    pub struct GuidBlock[DATA_SIZE] {
        guids: [Guid; 8] = (0, 512),
    }
}

impl GuidBlock {
    pub const LEN: usize = 8;
}

layout! {
    /// A link's forward error correction. The modifier is the port's number.
    pub struct PortInfoExtended[DATA_SIZE] {
        capability_mask: u32 = (0, 32),
        /// The number of a mode. The other fields are masks, with a bit for each number.
        fec_active: u16 = (32, 16),
        fdr_fec_supported: u16 = (48, 16),
        fdr_fec_enabled: u16 = (64, 16),
        edr_fec_supported: u16 = (80, 16),
        edr_fec_enabled: u16 = (96, 16),
        hdr_fec_supported: u16 = (112, 16),
        hdr_fec_enabled: u16 = (128, 16),
        ndr_fec_supported: u16 = (144, 16),
        ndr_fec_enabled: u16 = (160, 16),
    }
}
