//! The structures and ioctls of `rdma/ib_user_mad.h`.

use zerocopy::byteorder::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct ib_user_mad_hdr`. Until a program asks for P_Key indices, it ends before `pkey_index`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Header {
    pub agent: u32,
    pub status: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    pub length: u32,
    pub qpn: U32,
    pub qkey: U32,
    pub lid: U16,
    pub sl: u8,
    pub path_bits: u8,
    pub grh_present: u8,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub gid: [u8; 16],
    pub flow_label: U32,
    pub pkey_index: u16,
    pub reserved: [u8; 6],
}

/// `struct ib_user_mad_reg_req`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RegisterRequest {
    pub agent: u32,
    pub methods: [u8; 16],
    pub qpn: u8,
    pub class: u8,
    pub class_version: u8,
    pub oui: [u8; 3],
    pub rmpp_version: u8,
    pub padding: u8,
}

/// `struct ib_user_mad_reg_req2`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct RegisterRequest2 {
    pub agent: u32,
    pub qpn: u32,
    pub class: u8,
    pub class_version: u8,
    pub reserved: u16,
    pub flags: u32,
    pub methods: [u8; 16],
    pub oui: u32,
    pub rmpp_version: u8,
    pub padding: [u8; 3],
}

pub const USER_RMPP: u32 = 1;

pub mod opcode {
    use rustix::ioctl::{Opcode, opcode};

    pub const REGISTER: Opcode = opcode::read_write::<super::RegisterRequest>(0x1b, 1);
    pub const UNREGISTER: Opcode = opcode::write::<u32>(0x1b, 2);
    pub const ENABLE_PKEY: Opcode = opcode::none(0x1b, 3);
    pub const REGISTER_2: Opcode = opcode::read_write::<super::RegisterRequest2>(0x1b, 4);
}
