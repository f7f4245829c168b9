//! The structures of `rdma/rdma_user_cm.h`.

use zerocopy::byteorder::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

macro_rules! structs {
    ($($(#[$meta:meta])* $name:ident($size:literal) { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

pub const CREATE_ID: u32 = 0;
pub const DESTROY_ID: u32 = 1;
pub const BIND_IP: u32 = 2;
pub const RESOLVE_IP: u32 = 3;
pub const RESOLVE_ROUTE: u32 = 4;
pub const QUERY_ROUTE: u32 = 5;
pub const CONNECT: u32 = 6;
pub const LISTEN: u32 = 7;
pub const ACCEPT: u32 = 8;
pub const REJECT: u32 = 9;
pub const DISCONNECT: u32 = 10;
pub const INIT_QP_ATTR: u32 = 11;
pub const GET_EVENT: u32 = 12;
pub const GET_OPTION: u32 = 13;
pub const SET_OPTION: u32 = 14;
pub const NOTIFY: u32 = 15;
pub const JOIN_IP_MCAST: u32 = 16;
pub const LEAVE_MCAST: u32 = 17;
pub const MIGRATE_ID: u32 = 18;
pub const QUERY: u32 = 19;
pub const BIND: u32 = 20;
pub const RESOLVE_ADDR: u32 = 21;
pub const JOIN_MCAST: u32 = 22;
/// Not Linux's. As `CREATE_ID`, in the port space that only the SDP driver may use.
pub const CREATE_SDP_ID: u32 = 0x5d90_0000;

/// The function of librdmacm that sends a command.
pub fn function(command: u32) -> &'static str {
    match command {
        CREATE_ID => "rdma_create_id",
        DESTROY_ID => "rdma_destroy_id",
        BIND_IP | BIND => "rdma_bind_addr",
        RESOLVE_IP | RESOLVE_ADDR => "rdma_resolve_addr",
        RESOLVE_ROUTE => "rdma_resolve_route",
        CONNECT => "rdma_connect",
        LISTEN => "rdma_listen",
        ACCEPT => "rdma_accept or rdma_establish",
        REJECT => "rdma_reject",
        DISCONNECT => "rdma_disconnect",
        INIT_QP_ATTR => "rdma_init_qp_attr",
        GET_EVENT => "rdma_get_cm_event",
        SET_OPTION => "rdma_set_option",
        NOTIFY => "rdma_notify",
        JOIN_IP_MCAST | JOIN_MCAST => "rdma_join_multicast",
        LEAVE_MCAST => "rdma_leave_multicast",
        MIGRATE_ID => "rdma_migrate_id",
        _ => "a call of librdmacm",
    }
}

/// Where a command holds the address for its response, if it has one.
pub fn response_offset(command: u32) -> Option<usize> {
    match command {
        CREATE_ID => Some(8),
        DESTROY_ID | QUERY_ROUTE | INIT_QP_ATTR | GET_EVENT | JOIN_IP_MCAST | LEAVE_MCAST | MIGRATE_ID
        | QUERY | JOIN_MCAST => Some(0),
        _ => None,
    }
}

/// `struct sockaddr_in6` and `struct sockaddr_storage`.
pub type ShortAddress = [u8; 28];
pub type LongAddress = [u8; 128];

structs! {
    Header(8) { command: u32, length: u16, room: u16 }

    Ipv4(16) { family: u16, port: U16, address: [u8; 4], zero: [u8; 8] }
    Ipv6(28) { family: u16, port: U16, flow: U32, address: [u8; 16], scope: u32 }
    Ib(48) { family: u16, pkey: U16, flow: U32, gid: [u8; 16], service_id: U64, service_mask: U64, scope: u64 }

    CreateId(24) { tag: u64, response: u64, space: u16, qp_type: u8, reserved: [u8; 5] }
    /// Most commands with a response. The value is an option, a QP state or a descriptor.
    Ask(16) { response: u64, id: u32, value: u32 }
    /// The value is a timeout, a backlog or an event.
    Tell(8) { id: u32, value: u32 }
    BindIp(40) { response: u64, address: ShortAddress, id: u32 }
    Bind(136) { id: u32, size: u16, reserved: u16, address: LongAddress }
    ResolveIp(64) { source: ShortAddress, destination: ShortAddress, id: u32, timeout_ms: u32 }
    Resolve(272) {
        id: u32, timeout_ms: u32, source_size: u16, destination_size: u16, reserved: u32,
        source: LongAddress, destination: LongAddress,
    }
    Parameters(272) {
        qpn: u32, qkey: u32, private: [u8; 256], private_length: u8, srq: u8, responder_resources: u8,
        initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8, valid: u8,
    }
    Connect(288) { parameters: Parameters, id: u32, reserved: u32, vendor: u32, options: u32 }
    Accept(296) { tag: u64, connect: Connect }
    Reject(264) { id: u32, private_length: u8, reason: u8, reserved: [u8; 2], private: [u8; 256] }
    SetOption(24) { value: u64, id: u32, level: u32, name: u32, length: u32 }
    JoinIp(48) { response: u64, tag: u64, address: ShortAddress, id: u32 }
    Join(152) { response: u64, tag: u64, id: u32, size: u16, flags: u16, address: LongAddress }

    Route(32) {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, grh_reserved: u8,
        dlid: u16, sl: u8, source_path_bits: u8, static_rate: u8, is_global: u8, port: u8, reserved: u8,
    }
    Datagrams(304) { qpn: u32, qkey: u32, route: Route, private: [u8; 256], private_length: u8, reserved: [u8; 7] }
    /// The details are `Parameters` or `Datagrams`.
    Event(336) { tag: u64, id: u32, kind: u32, status: i32, details: [u8; 304], reserved: u32, vendor: u32, options: u32 }
    QpAttributes(144) {
        mask: u32, state: u32, current_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qpn: u32, access: u32, route: Route, alt_route: Route, capacity: [u32; 5],
        pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port: u8, alt_timeout: u8, reserved: [u8; 5],
    }

    /// A path record as it is on the wire.
    PathData(72) { flags: u32, reserved: u32, record: [u8; 64] }
    Path(64) {
        dgid: [u8; 16], sgid: [u8; 16], dlid: U16, slid: U16, raw_traffic: u32, flow_label: U32, reversible: u32,
        mtu: u32, pkey: U16, hop_limit: u8, traffic_class: u8, path_count: u8, sl: u8, mtu_selector: u8,
        rate_selector: u8, rate: u8, lifetime_selector: u8, lifetime: u8, preference: u8,
    }
    /// These two stop short of the device's netlink index, so librdmacm finds it by GUID.
    QueriedRoute(200) {
        node_guid: U64, paths: [Path; 2], source: ShortAddress, destination: ShortAddress, path_count: u32,
        port: u8, reserved: [u8; 3],
    }
    QueriedAddresses(272) {
        node_guid: U64, port: u8, reserved: u8, pkey: U16, source_size: u16, destination_size: u16,
        source: LongAddress, destination: LongAddress,
    }
}

/// A primary path that works both ways, and for management too.
pub const USUAL_PATH: u32 = 0b10_1011;
