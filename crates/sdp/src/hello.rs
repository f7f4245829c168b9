//! The two messages that open a connection, as private data of the connection manager's.

use softib_wire::cm::IpHeader;
use softib_wire::layout;

use crate::message::{BSDH_SIZE, Bsdh, SRC_AVAIL_SIZE, Violation, mid};

const VERSION: [u8; 2] = [2, 2];
/// Each message fills the private data of its MAD.
const HELLO_SIZE: usize = 92;
const HELLO_ACK_SIZE: usize = 196;

layout! {
    pub struct HelloHeader[HELLO_SIZE - BSDH_SIZE] {
        major: u8 = (0, 4),
        minor: u8 = (4, 4),
        ip_version: u8 = (8, 4),
        max_adverts: u8 = (24, 8),
        wanted_size: u32 = (32, 32),
        receive_size: u32 = (64, 32),
        source_port: [u8; 2] = (96, 16),
        /// The source's and the destination's, as rdma_cm's own header has them.
        addresses: [u8; 32] = (128, 256),
    }
}

layout! {
    pub struct HelloAckHeader[HELLO_ACK_SIZE - BSDH_SIZE] {
        major: u8 = (0, 4),
        minor: u8 = (4, 4),
        max_adverts: u8 = (24, 8),
        receive_size: u32 = (32, 32),
    }
}

/// The receives that one end keeps posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receives {
    pub count: u16,
    pub size: u32,
}

/// The active end's message. It takes the place of rdma_cm's own header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub addresses: IpHeader,
    pub receives: Receives,
}

/// The passive end's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HelloAck(pub Receives);

impl Hello {
    pub fn parse(private: &[u8]) -> Result<Self, Violation> {
        let (count, rest) = split(mid::HELLO, private)?;
        let header = HelloHeader::parse(rest);
        let ip = [&[0, header.ip_version << 4][..], &header.source_port, &header.addresses].concat();
        Ok(Self {
            receives: usable(header.major, Receives { count, size: header.receive_size })?,
            addresses: IpHeader::parse(&ip).ok_or(Violation::Addresses)?,
        })
    }

    pub fn emit(&self) -> Vec<u8> {
        let ([major, minor], size) = (VERSION, self.receives.size);
        let [_, versions, high, low, addresses @ ..] = self.addresses.emit();
        let header = HelloHeader {
            major,
            minor,
            ip_version: versions >> 4,
            max_adverts: 1,
            wanted_size: size,
            receive_size: size,
            source_port: [high, low],
            addresses,
        };
        join(mid::HELLO, self.receives, &header.emit())
    }
}

impl HelloAck {
    pub fn parse(private: &[u8]) -> Result<Self, Violation> {
        let (count, rest) = split(mid::HELLO_ACK, private)?;
        let header = HelloAckHeader::parse(rest);
        usable(header.major, Receives { count, size: header.receive_size }).map(Self)
    }

    pub fn emit(&self) -> Vec<u8> {
        let [major, minor] = VERSION;
        let header = HelloAckHeader { major, minor, max_adverts: 1, receive_size: self.0.size };
        join(mid::HELLO_ACK, self.0, &header.emit())
    }
}

/// The count of receives in a message's BSDH, and the header after that.
fn split<const N: usize>(mid: u8, private: &[u8]) -> Result<(u16, &[u8; N]), Violation> {
    let parts = private.split_first_chunk().and_then(|(base, rest)| Some((base, rest.first_chunk()?)));
    let (base, rest) = parts.ok_or(Violation::Length(private.len()))?;
    let base = Bsdh::parse(base);
    if base.mid == mid { Ok((base.buffers, rest)) } else { Err(Violation::OutOfTurn(base.mid)) }
}

fn join(mid: u8, receives: Receives, header: &[u8]) -> Vec<u8> {
    let length = (BSDH_SIZE + header.len()) as u32;
    [&Bsdh { mid, buffers: receives.count, length, ..Bsdh::default() }.emit()[..], header].concat()
}

fn usable(major: u8, receives: Receives) -> Result<Receives, Violation> {
    if major != VERSION[0] {
        return Err(Violation::Version(major));
    }
    let carries_data = receives.count >= crate::credits::FOR_DATA && receives.size as usize > SRC_AVAIL_SIZE;
    if carries_data { Ok(receives) } else { Err(Violation::Receives) }
}
