//! The requests of a virtual machine's adapter, which has its own MAD layer in the guest's kernel.
//!
//! The connection itself brings only [`Arrival`]s. Replies come on a socket that [`OpenGuest`] carried, so a call never
//! has to read past MADs. Ports are numbered from 1.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use serde::{Deserialize, Serialize};
use softib_wire::mad::Mad;
use softib_wire::message::Peer;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey, Sl};

use crate::command::ListAdapters;
use crate::opening::OpenGuest;
use crate::requests::role;
use crate::{Answer, Call, Connection, Error, packets, receive_reply, send_request};

role!(Guest {
    SendMad,
    ProcessMad => Option<MadBytes>,
    SetCapabilities => (),
    SetDescription => (),
    SetPortOpen => (),
});

/// One adapter that a guest holds, until this is dropped. Its descriptor is readable while an [`Arrival`] waits.
#[derive(Debug)]
pub struct GuestPorts {
    connection: Connection,
    replies: OwnedFd,
    pub adapter: Adapter,
}

impl GuestPorts {
    /// The adapters of a host, on the fabric in `directory`. It fails if a guest could not hold them.
    pub fn list(directory: &Path, host: &str) -> Result<Vec<Adapter>, Error> {
        Connection::for_commands(directory)?.call(ListAdapters(host.to_owned()))
    }

    /// Claims a host's `adapter`th adapter. Its links go down until [`Self::open_port`].
    pub fn open(directory: &Path, host: &str, adapter: u32) -> Result<Self, Error> {
        let (connection, (theirs, replies)) = (Connection::to(directory)?, Connection::pair()?);
        rustix::io::ioctl_fionbio(&replies, false).map_err(io::Error::from)?;
        let request = OpenGuest { host: host.to_owned(), device: adapter };
        let (adapter, _) = connection.call_with(request, &[theirs.as_fd()])?;
        rustix::io::ioctl_fionbio(&connection, true).map_err(io::Error::from)?;
        Ok(Self { connection, replies, adapter })
    }

    /// Sends what the driver has posted on QP0 or QP1.
    pub fn send_mad(&self, packet: SendMad) -> io::Result<()> {
        self.connection.notify(packet)
    }

    /// It does not wait. It fails once the host has lost power, or the daemon has ended. MADs are dropped while
    /// too many are unread.
    pub fn next_mad(&self) -> io::Result<Option<Arrival>> {
        match packets::receive::<Answer<Arrival>>(self.connection.as_fd()) {
            Ok((arrival, _)) => arrival.map(Some).map_err(io::Error::other),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Has the port's agents answer a MAD. `slid` is the sender's, and `None` skips the check of the M_Key. There is
    /// no response to a wrong key, nor to a method that has none.
    pub fn process_mad(&mut self, port: u8, slid: Option<Lid>, mad: &Mad) -> Result<Option<Mad>, Error> {
        Ok(self.call(ProcessMad { port, slid, mad: MadBytes::from(*mad) })?.map(|response| *response.0))
    }

    /// Takes from `mask` the bits of PortInfo's CapabilityMask that software may set.
    pub fn set_capabilities(
        &mut self,
        port: u8,
        mask: u32,
        clears_qkey_violations: bool,
    ) -> Result<(), Error> {
        self.call(SetCapabilities { port, mask, clears_qkey_violations })
    }

    /// Sets NodeDescription to the first 64 bytes.
    pub fn set_description(&mut self, text: &[u8]) -> Result<(), Error> {
        self.call(SetDescription(text.to_vec()))
    }

    /// Lets the port's link train.
    pub fn open_port(&mut self, port: u8) -> Result<(), Error> {
        self.call(SetPortOpen { port, is_open: true })
    }

    pub fn close_port(&mut self, port: u8) -> Result<(), Error> {
        self.call(SetPortOpen { port, is_open: false })
    }

    fn call<C: Call<Role = Request>>(&mut self, call: C) -> Result<C::Reply, Error> {
        send_request(self.connection.as_fd(), call, &[])?;
        Ok(receive_reply::<C>(self.replies.as_fd())?.0)
    }
}

impl AsFd for GuestPorts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}

/// What never changes about an adapter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adapter {
    /// Its name on a plain host.
    pub name: String,
    pub node: u32,
    pub guid: Guid,
    pub system_guid: Guid,
    pub ports: Vec<AdapterPort>,
    pub gid_table_len: u16,
    pub pkey_table_len: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterPort {
    /// The fabric's id for the port.
    pub id: u32,
    pub guid: Guid,
    /// This and the next two are in PortInfo's codes.
    pub mtu_cap: u8,
    pub widths_supported: u8,
    pub vl_cap: u8,
}

/// A whole MAD. Decoding refuses any other length.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>", into = "Vec<u8>")]
pub struct MadBytes(pub Box<Mad>);

impl From<Mad> for MadBytes {
    fn from(mad: Mad) -> Self {
        Self(Box::new(mad))
    }
}

impl From<MadBytes> for Vec<u8> {
    fn from(mad: MadBytes) -> Self {
        mad.0.to_vec()
    }
}

impl TryFrom<Vec<u8>> for MadBytes {
    type Error = &'static str;

    fn try_from(bytes: Vec<u8>) -> Result<Self, Self::Error> {
        bytes.try_into().map(Self).map_err(|_| "a MAD has 256 bytes")
    }
}

/// A MAD as it leaves a port, with the fields of its headers. A directed route has taken its first step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendMad {
    pub port: u8,
    /// QP0 sends on VL15.
    pub source_qpn: Qpn,
    pub dest_qpn: Qpn,
    pub dlid: Lid,
    /// The low bits of the SLID. An SMP to the permissive LID has that as its SLID too.
    pub path_bits: u8,
    pub sl: Sl,
    /// Set if the packet has a GRH.
    pub dgid: Option<Gid>,
    pub pkey: Pkey,
    pub qkey: u32,
    pub mad: MadBytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessMad {
    pub port: u8,
    pub slid: Option<Lid>,
    pub mad: MadBytes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetCapabilities {
    pub port: u8,
    pub mask: u32,
    pub clears_qkey_violations: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetDescription(pub Vec<u8>);

#[derive(Debug, Serialize, Deserialize)]
pub struct SetPortOpen {
    pub port: u8,
    pub is_open: bool,
}

/// A MAD as it comes to a port. A directed route has its last step still to take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub port: u8,
    /// QP0 or QP1.
    pub dest_qpn: Qpn,
    pub from: Peer,
    /// The port's own GID, which is the DGID if `from` has a GID.
    pub dgid: Gid,
    pub mad: MadBytes,
}
