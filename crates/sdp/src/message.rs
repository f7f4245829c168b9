//! The messages of an open connection.

use softib_wire::layout;

/// The message identifiers that we send or take.
pub(crate) mod mid {
    pub const HELLO: u8 = 0x00;
    pub const HELLO_ACK: u8 = 0x01;
    pub const DISCONN: u8 = 0x02;
    pub const ABORT_CONN: u8 = 0x03;
    pub const SEND_SM: u8 = 0x04;
    pub const RDMA_RD_COMPL: u8 = 0x06;
    pub const SRC_AVAIL_CANCEL: u8 = 0x08;
    pub const CH_RCV_BUF: u8 = 0x0b;
    pub const CH_RCV_BUF_ACK: u8 = 0x0c;
    pub const SRC_AVAIL: u8 = 0xfe;
    pub const DATA: u8 = 0xff;
}

pub(crate) const BSDH_SIZE: usize = 16;
/// A SrcAvail's headers, which are the longest.
pub(crate) const SRC_AVAIL_SIZE: usize = BSDH_SIZE + 16;

layout! {
    /// The base sockets direct header, with which every message starts.
    pub struct Bsdh[BSDH_SIZE] {
        mid: u8 = (0, 8),
        /// How many receives the sender has for the messages after `acknowledged`.
        buffers: u16 = (16, 16),
        /// Of the whole message.
        length: u32 = (32, 32),
        sequence: u32 = (64, 32),
        acknowledged: u32 = (96, 32),
    }
}

layout! {
    /// Bytes that an RDMA read can fetch. It is also the header of a SrcAvail.
    pub struct Region[16] {
        length: u32 = (0, 32),
        rkey: u32 = (32, 32),
        address: u64 = (64, 64),
    }
}

/// What the other end did that the protocol forbids, or that we do not support. The connection must be aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("its message has {0} bytes, which does not agree with its headers")]
    Length(usize),
    #[error("it sent a message of type {0:#04x}, which is not supported here")]
    Unsupported(u8),
    #[error("it sent a message of type {0:#04x} out of turn")]
    OutOfTurn(u8),
    #[error("its message has sequence number {0}, which is not the next")]
    Sequence(u32),
    #[error("it acknowledged message {0}, which was never sent")]
    Acknowledgement(u32),
    #[error("it sent a message for which it had no credit")]
    Credit,
    #[error("it speaks version {0} of SDP, and not 2")]
    Version(u8),
    #[error("its receives are too few or too small to carry data")]
    Receives,
    #[error("its Hello has no IPv4 or IPv6 addresses")]
    Addresses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message<'a> {
    /// With no bytes, it only gives credits.
    Data(&'a [u8]),
    /// Advertises a region, and carries its first bytes.
    SrcAvail(Region, &'a [u8]),
    SrcAvailCancel,
    /// So many more bytes of the advertised region have been read.
    RdmaRdCompl(u32),
    /// The rest of the advertised region is wanted in Data messages.
    SendSm,
    /// Asks for receives of another size.
    ChRcvBuf(u32),
    /// Gives the size that they will have.
    ChRcvBufAck(u32),
    DisConn,
    AbortConn,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<(Bsdh, Self), Violation> {
        let wrong_length = Violation::Length(bytes.len());
        let (header, body) = bytes.split_first_chunk().ok_or(wrong_length)?;
        let header = Some(Bsdh::parse(header)).filter(|header| header.length as usize == bytes.len());
        let header = header.ok_or(wrong_length)?;
        let word = body.first_chunk().map(|word| u32::from_be_bytes(*word)).ok_or(wrong_length);
        let message = match header.mid {
            mid::DATA => Self::Data(body),
            mid::SRC_AVAIL => {
                let (region, first) = body.split_first_chunk().ok_or(wrong_length)?;
                let region =
                    Some(Region::parse(region)).filter(|region| region.length as usize > first.len());
                Self::SrcAvail(region.ok_or(wrong_length)?, first)
            }
            mid::SRC_AVAIL_CANCEL => Self::SrcAvailCancel,
            mid::RDMA_RD_COMPL => Self::RdmaRdCompl(word?),
            mid::SEND_SM => Self::SendSm,
            mid::CH_RCV_BUF => Self::ChRcvBuf(word?),
            mid::CH_RCV_BUF_ACK => Self::ChRcvBufAck(word?),
            mid::DISCONN => Self::DisConn,
            mid::ABORT_CONN => Self::AbortConn,
            other => return Err(Violation::Unsupported(other)),
        };
        Ok((header, message))
    }

    /// Writes the message, with the credit fields of `header`, and returns its length.
    pub fn emit(self, header: Bsdh, into: &mut [u8]) -> usize {
        let (mid, extension, payload): (u8, &[u8], &[u8]) = match self {
            Self::Data(payload) => (mid::DATA, &[], payload),
            Self::SrcAvail(region, payload) => (mid::SRC_AVAIL, &region.emit(), payload),
            Self::SrcAvailCancel => (mid::SRC_AVAIL_CANCEL, &[], &[]),
            Self::RdmaRdCompl(length) => (mid::RDMA_RD_COMPL, &length.to_be_bytes(), &[]),
            Self::SendSm => (mid::SEND_SM, &[], &[]),
            Self::ChRcvBuf(size) => (mid::CH_RCV_BUF, &size.to_be_bytes(), &[]),
            Self::ChRcvBufAck(size) => (mid::CH_RCV_BUF_ACK, &size.to_be_bytes(), &[]),
            Self::DisConn => (mid::DISCONN, &[], &[]),
            Self::AbortConn => (mid::ABORT_CONN, &[], &[]),
        };
        let start = BSDH_SIZE + extension.len();
        let length = start + payload.len();
        into[..BSDH_SIZE].copy_from_slice(&Bsdh { mid, length: length as u32, ..header }.emit());
        into[BSDH_SIZE..start].copy_from_slice(extension);
        into[start..length].copy_from_slice(payload);
        length
    }
}

impl Region {
    /// The region without its first bytes.
    pub(crate) fn after(self, skipped: u32) -> Self {
        Self { length: self.length - skipped, address: self.address.wrapping_add(skipped.into()), ..self }
    }
}
