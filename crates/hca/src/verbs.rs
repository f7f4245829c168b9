//! The values that verbs take and return. Discriminants and bits are those of the verbs interface.

use std::fmt;

use bitflags::bitflags;
use softib_shm::responder::Responder;
pub use softib_verbs::{
    Access, Address, AhHandle, CqHandle, GlobalRoute, Handle, Key, Lkey, MrHandle, MwHandle, PdHandle,
    QpHandle, ROCE_ADVICE, RemoteAddress, Rkey, SrqHandle, VerbError,
};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Sl};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        const FENCE = 1;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
        const INLINE = 1 << 3;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CompletionFlags: u8 {
        const GRH = 1;
        const WITH_IMMEDIATE = 1 << 1;
        const WITH_INVALIDATE = 1 << 3;
    }
}

/// One entry of a scatter or gather list, laid out as `struct ibv_sge`. A program's may be unaligned.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub lkey: Lkey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    Rc = 2,
    Uc = 3,
    Ud = 4,
}

impl QpKind {
    pub fn from_code(code: u8) -> Option<Self> {
        [Self::Rc, Self::Uc, Self::Ud].into_iter().find(|kind| *kind as u8 == code)
    }
}

impl fmt::Display for QpKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["RC", "UC", "UD"][*self as usize - 2])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    #[default]
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Sqe,
    Error,
}

impl QpState {
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        use QpState::*;
        [Reset, Init, Rtr, Rts, Sqd, Sqe, Error].get(usize::from(code)).copied()
    }

    /// The state of a QP now, which a sender may have changed.
    #[inline]
    pub(crate) fn of(responder: &Responder) -> Self {
        responder.state().and_then(Self::from_code).unwrap_or(Self::Error)
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][*self as usize])
    }
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub address: RemoteAddress,
    pub rkey: Rkey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    Type1 = 1,
    Type2 = 2,
}

/// What a memory window is to be bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub window_rkey: Rkey,
    pub new_rkey: Rkey,
    pub region_lkey: Lkey,
    pub address: u64,
    pub length: u64,
    pub access: Access,
    /// Type 1 windows are bound by a verb of their own, and type 2 by a work request.
    pub kind: WindowKind,
}

/// What a send queue's work request does. Immediate data is opaque, so its byte order is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    SendWithImmediate(u32),
    SendWithInvalidate(Rkey),
    Write(Remote),
    WriteWithImmediate(Remote, u32),
    AtomicWrite(Remote),
    Read(Remote),
    CompareSwap { remote: Remote, compare: u64, swap: u64 },
    FetchAdd { remote: Remote, add: u64 },
    Bind(Binding),
    Invalidate(Rkey),
}

impl Operation {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::SendWithImmediate(_) => "send with immediate",
            Self::SendWithInvalidate(_) => "send with invalidate",
            Self::Write(_) => "RDMA write",
            Self::WriteWithImmediate(..) => "RDMA write with immediate",
            Self::AtomicWrite(_) => "atomic write",
            Self::Read(_) => "RDMA read",
            Self::CompareSwap { .. } => "compare and swap",
            Self::FetchAdd { .. } => "fetch and add",
            Self::Bind(_) => "window bind",
            Self::Invalidate(_) => "local invalidate",
        }
    }

    #[inline]
    pub(crate) fn opcode(&self) -> Opcode {
        match self {
            Self::Send | Self::SendWithImmediate(_) | Self::SendWithInvalidate(_) => Opcode::Send,
            Self::Write(_) | Self::WriteWithImmediate(..) => Opcode::Write,
            Self::AtomicWrite(_) => Opcode::AtomicWrite,
            Self::Read(_) => Opcode::Read,
            Self::CompareSwap { .. } => Opcode::CompareSwap,
            Self::FetchAdd { .. } => Opcode::FetchAdd,
            Self::Bind(_) => Opcode::Bind,
            Self::Invalidate(_) => Opcode::Invalidate,
        }
    }

    /// Whether the request's own buffers are written, not read.
    #[inline]
    pub fn fetches(&self) -> bool {
        matches!(self, Self::Read(_) | Self::CompareSwap { .. } | Self::FetchAdd { .. })
    }

    /// Whether it puts nothing on the wire.
    #[inline]
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Bind(_) | Self::Invalidate(_))
    }

    #[inline]
    pub(crate) fn is_allowed_on(&self, kind: QpKind) -> bool {
        match kind {
            QpKind::Rc => true,
            QpKind::Uc => !self.fetches() && !matches!(self, Self::AtomicWrite(_)),
            QpKind::Ud => matches!(self, Self::Send | Self::SendWithImmediate(_)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Opcode {
    #[default]
    Send = 0,
    Write = 1,
    Read = 2,
    CompareSwap = 3,
    FetchAdd = 4,
    Bind = 5,
    Invalidate = 6,
    AtomicWrite = 9,
    Receive = 128,
    ReceiveWrite = 129,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Success = 0,
    LocalLength = 1,
    LocalQpOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    LocalAccess = 8,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "IBV_WC_SUCCESS",
            Self::LocalLength => "IBV_WC_LOC_LEN_ERR",
            Self::LocalQpOperation => "IBV_WC_LOC_QP_OP_ERR",
            Self::LocalProtection => "IBV_WC_LOC_PROT_ERR",
            Self::Flushed => "IBV_WC_WR_FLUSH_ERR",
            Self::WindowBind => "IBV_WC_MW_BIND_ERR",
            Self::BadResponse => "IBV_WC_BAD_RESP_ERR",
            Self::LocalAccess => "IBV_WC_LOC_ACCESS_ERR",
            Self::RemoteInvalidRequest => "IBV_WC_REM_INV_REQ_ERR",
            Self::RemoteAccess => "IBV_WC_REM_ACCESS_ERR",
            Self::RemoteOperation => "IBV_WC_REM_OP_ERR",
            Self::RetryExceeded => "IBV_WC_RETRY_EXC_ERR",
            Self::RnrRetryExceeded => "IBV_WC_RNR_RETRY_EXC_ERR",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    pub wr_id: u64,
    pub status: Status,
    pub opcode: Opcode,
    pub flags: CompletionFlags,
    pub byte_len: u32,
    /// Immediate data or the invalidated key, as `flags` says.
    pub immediate: u32,
    pub qpn: Qpn,
    pub source_qpn: Qpn,
    pub slid: Lid,
    pub sl: Sl,
    pub dlid_path_bits: u8,
    /// The sender asked for an event. A program cannot see this, but a guest's adapter must.
    pub is_solicited: bool,
}

/// How a program lost pages that it had registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageLoss {
    Unmapped,
    Replaced,
    Dropped,
    Freed,
    Moved,
}

impl PageLoss {
    pub(crate) fn from_code(code: u8) -> Self {
        use PageLoss::*;
        [Unmapped, Replaced, Dropped, Freed, Moved].get(usize::from(code)).copied().unwrap_or(Unmapped)
    }
}

impl fmt::Display for PageLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unmapped => "unmapped",
            Self::Replaced => "mapped anew",
            Self::Dropped => "dropped by madvise",
            Self::Freed => "freed and given back to the kernel",
            Self::Moved => "moved by mremap or realloc",
        })
    }
}

/// A multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    /// 0 on RoCE.
    pub mlid: Lid,
    pub mgid: Gid,
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the group {}", self.mgid)?;
        if self.mlid == Lid(0) { Ok(()) } else { write!(f, " (MLID {:#x})", self.mlid.0) }
    }
}

impl Group {
    /// The group as a port knows it: RoCE ignores the LID.
    pub(crate) fn on(self, view: &softib_fabric::FabricView) -> Self {
        if view.is_ethernet() { Self { mlid: Lid(0), ..self } } else { self }
    }
}

/// The advice that `ibv_advise_mr` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    ForReading,
    ForWriting,
    /// Only the pages that are present already, which the adapter here always reaches.
    WithoutFaults,
}
