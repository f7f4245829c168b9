//! Netlink's framing: messages, and the attributes within them.

use std::iter;

use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const ERROR: u16 = 2;
pub const DONE: u16 = 3;

pub const REQUEST: u16 = 0x1;
pub const MULTI: u16 = 0x2;
pub const ACK: u16 = 0x4;
pub const DUMP: u16 = 0x300;

/// `struct nlmsghdr`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub length: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port: u32,
}

/// Our answer to a netlink request.
pub enum Answer {
    /// The kind and bodies of a dump's messages.
    Many(u16, Vec<Vec<u8>>),
    One(u16, Vec<u8>),
    Refused(Errno),
}

/// Frames a message, and fills in its header's length.
pub fn message(header: Header, body: &[u8]) -> Vec<u8> {
    let header = Header { length: (size_of::<Header>() + body.len()) as u32, ..header };
    padded([header.as_bytes(), body].concat())
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    padded([[4 + value.len() as u16, kind].as_bytes(), value].concat())
}

pub fn text(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Each message's header and body, up to the first that is malformed.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    iter::from_fn(move || {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        Some((header, take(&mut bytes, size_of::<Header>(), header.length as usize)?))
    })
}

/// Each attribute's kind and value, up to the first that is malformed.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let ([length, kind], _) = <[u16; 2]>::read_from_prefix(bytes).ok()?;
        Some((kind, take(&mut bytes, 4, length.into())?))
    })
}

/// The value of the first attribute of a kind.
pub fn find_attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, value)| (kind == wanted).then_some(value))
}

fn take<'a>(bytes: &mut &'a [u8], header: usize, length: usize) -> Option<&'a [u8]> {
    let body = bytes.get(header..length)?;
    *bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(body)
}
