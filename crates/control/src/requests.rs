//! What ties a request to its role and to its reply.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::{fmt, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::packets;

/// A tag that goes before each request, so that a request of one role is never decoded as another role's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoleKind {
    Opening,
    Command,
    Device,
    Umad,
    RdmaCm,
    Capture,
    Driver,
    Guest,
    Sdp,
    Gateway,
}

/// The enum of the requests that one role allows.
pub trait Role: Serialize + DeserializeOwned {
    const KIND: RoleKind;
}

/// A message from a client, which belongs to one role.
pub trait Request: Into<Self::Role> {
    type Role: Role;
}

/// A request that has a reply.
pub trait Call: Request {
    type Reply: Serialize + DeserializeOwned;
}

/// A request whose sender waits for nothing.
pub trait Notice: Request {}

/// A message from the daemon, or its reason for refusing a call.
pub type Answer<T> = Result<T, String>;

/// Defines a role's `Request` enum. Each entry is a struct: a call if a reply's type follows, and else a notice.
macro_rules! role {
    ($kind:ident { $($name:ident $(=> $reply:ty)?),* $(,)? }) => {
        #[derive(Debug, serde::Serialize, serde::Deserialize)]
        pub enum Request {
            $($name($name),)*
        }

        impl $crate::Role for Request {
            const KIND: $crate::RoleKind = $crate::RoleKind::$kind;
        }

        $(
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl $crate::Request for $name {
                type Role = Request;
            }

            role!(@reply $name $($reply)?);
        )*
    };
    (@reply $name:ident) => {
        impl $crate::Notice for $name {}
    };
    (@reply $name:ident $reply:ty) => {
        impl $crate::Call for $name {
            type Reply = $reply;
        }
    };
}
pub(crate) use role;

/// Waits for room, even on a socket that the program has made non-blocking.
pub fn send_request<R: Request>(
    socket: BorrowedFd<'_>,
    request: R,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    packets::send_waiting(socket, &(R::Role::KIND, request.into()), fds)
}

/// The reply to a call that has been sent, with the descriptors that it carries.
pub fn receive_reply<C: Call>(socket: BorrowedFd<'_>) -> Result<(C::Reply, Vec<OwnedFd>), Error> {
    let (answer, fds) = packets::receive::<Answer<C::Reply>>(socket)?;
    Ok((answer.map_err(Error::Refused)?, fds))
}

/// A request that the daemon has received, and has yet to decode.
pub struct Incoming {
    body: Vec<u8>,
    pub fds: Vec<OwnedFd>,
}

impl Incoming {
    pub fn receive(socket: BorrowedFd<'_>) -> io::Result<Self> {
        packets::receive_encoded(socket).map(|(body, fds)| Self { body, fds })
    }

    /// Fails unless the request is one of this role's.
    pub fn decode<R: Role>(&self) -> io::Result<R> {
        match packets::decode::<RoleKind>(&self.body)? == R::KIND {
            true => Ok(packets::decode::<(RoleKind, R)>(&self.body)?.1),
            false => Err(self.out_of_place()),
        }
    }

    /// The error for a request that its connection's role does not allow.
    pub fn out_of_place(&self) -> io::Error {
        packets::decode::<RoleKind>(&self.body).map_or_else(
            |error| error,
            |kind| io::Error::other(format!("a request of role {kind:?} is out of place")),
        )
    }
}

/// Why a call has no reply.
#[derive(Debug)]
pub enum Error {
    Refused(String),
    /// Usually the daemon is gone.
    Io(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(why) => f.write_str(why),
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(why) => Self::other(why),
            Error::Io(error) => error,
        }
    }
}
