//! A management message as software sends and receives it, above the kernel's MAD layer.

use serde::{Deserialize, Serialize};

use crate::mad::{Class, Method};
use crate::transport::Qpn;
use crate::{Gid, Lid, Sl};

/// The other end of a message: its destination when sending, and its source when receiving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub lid: Lid,
    /// 0 for subnet management, and usually 1 for the rest.
    pub qpn: Qpn,
    pub sl: Sl,
    /// An index into our own port's P_Key table.
    pub pkey_index: u16,
    /// The low bits of our own LID.
    pub path_bits: u8,
    /// Set if the packet has a GRH.
    pub gid: Option<Gid>,
}

/// One MAD or, if its RMPP header is active, a whole transfer: the class's headers once, and then all
/// the data. The MAD layer cuts it into segments, and joins them again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub peer: Peer,
    pub bytes: Vec<u8>,
}

/// A MAD that an ordinary UD QP sends or receives, with the numbers of that QP and of its adapter's port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpMad {
    pub port: u8,
    pub qpn: Qpn,
    pub message: Message,
}

impl Message {
    /// The message's class and method, or `None` if it is too short to have them.
    pub fn class_and_method(&self) -> Option<(Class, Method)> {
        let [_, class, _, method] = *self.bytes.first_chunk()?;
        Some((Class(class), Method(method)))
    }
}
