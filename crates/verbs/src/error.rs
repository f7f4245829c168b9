//! Why a call is refused.

use std::fmt;

use rustix::io::Errno;
use softib_topo::Count;

use crate::handles::Handle;

/// Ends the explanation of a failure that shows a program to expect RoCE.
pub const ROCE_ADVICE: &str =
    "If the program is written for RoCE, start the fabric with --link-layer ethernet";

/// Why a verb was refused: the errno that Linux would give, and the reason in plain words.
/// It is boxed, so that results on the data path fit in registers.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct VerbError(Box<(Errno, String)>);

impl VerbError {
    #[cold]
    pub fn new(errno: Errno, why: impl Into<String>) -> Self {
        Self(Box::new((errno, why.into())))
    }

    pub fn errno(&self) -> Errno {
        self.0.0
    }

    pub fn invalid(why: impl Into<String>) -> Self {
        Self::new(Errno::INVAL, why)
    }

    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(Errno::OPNOTSUPP, format!("softib does not support {what}"))
    }

    /// A failure of the system while `doing` something.
    pub fn system(doing: &str, error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        Self::new(Errno::from_io_error(&error).unwrap_or(Errno::IO), format!("could not {doing}: {error}"))
    }

    pub fn unknown<H: Handle>(handle: H) -> Self {
        Self::invalid(format!("this device has no {} with handle {}", H::NOUN, handle.index()))
    }

    pub fn exhausted(limit: u32, things: &str) -> Self {
        Self::new(Errno::NOMEM, format!("the limit of {} {things} is reached", Count(limit)))
    }

    /// Refuses a `value` that is above the device's `limit`.
    pub fn check_limit(name: &str, value: u32, limit: u32) -> Result<(), Self> {
        match value <= limit {
            true => Ok(()),
            false => {
                Err(Self::invalid(format!("{name} is {}, and the limit is {}", Count(value), Count(limit))))
            }
        }
    }

    /// The log's line for this error, from the function `verb`.
    pub fn explain(&self, verb: &str) -> String {
        let errno = match self.errno() {
            Errno::ACCESS => "EACCES",
            Errno::ADDRINUSE => "EADDRINUSE",
            Errno::ADDRNOTAVAIL => "EADDRNOTAVAIL",
            Errno::AFNOSUPPORT => "EAFNOSUPPORT",
            Errno::AGAIN => "EAGAIN",
            Errno::BADF => "EBADF",
            Errno::BUSY => "EBUSY",
            Errno::FAULT => "EFAULT",
            Errno::HOSTUNREACH => "EHOSTUNREACH",
            Errno::INVAL => "EINVAL",
            Errno::IO => "EIO",
            Errno::ISCONN => "EISCONN",
            Errno::MFILE => "EMFILE",
            Errno::NAMETOOLONG => "ENAMETOOLONG",
            Errno::NETRESET => "ENETRESET",
            Errno::NFILE => "ENFILE",
            Errno::NETUNREACH => "ENETUNREACH",
            Errno::NODATA => "ENODATA",
            Errno::NODEV => "ENODEV",
            Errno::NOENT => "ENOENT",
            Errno::NOMEM => "ENOMEM",
            Errno::NOSPC => "ENOSPC",
            Errno::NOSYS => "ENOSYS",
            Errno::NOTCONN => "ENOTCONN",
            Errno::NXIO => "ENXIO",
            Errno::OPNOTSUPP => "EOPNOTSUPP",
            Errno::PERM => "EPERM",
            Errno::PROTONOSUPPORT => "EPROTONOSUPPORT",
            Errno::TIMEDOUT => "ETIMEDOUT",
            other => &format!("errno {}", other.raw_os_error()),
        };
        format!("{verb} failed with {errno}: {self}")
    }
}
