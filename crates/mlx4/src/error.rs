//! Why a command or a work request of the guest's is refused.

use std::fmt::Display;

use rustix::io::Errno;
use softib_hca::VerbError;
use softib_sys::guest::Outside;

use crate::abi::command::Status;

#[derive(Debug)]
pub struct Refusal {
    pub status: Status,
    pub why: String,
}

pub type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    pub fn new(status: Status, why: impl Display) -> Self {
        Self { status, why: why.to_string() }
    }

    pub fn invalid(why: impl Display) -> Self {
        Self::new(Status::BadParameter, why)
    }

    pub fn unknown(kind: &str, number: u32) -> Self {
        Self::new(Status::BadResource, format!("the adapter has no {kind} {number:#x}"))
    }

    pub fn exists(kind: &str, number: u32) -> Self {
        Self::new(Status::BadResourceState, format!("the adapter has {kind} {number:#x} already"))
    }
}

pub fn check_limit(name: &str, value: u64, limit: u64) -> Result<()> {
    match value <= limit {
        true => Ok(()),
        false => {
            Err(Refusal::new(Status::LimitExceeded, format!("{name} is {value}, and the limit is {limit}")))
        }
    }
}

impl From<Outside> for Refusal {
    fn from(Outside(address): Outside) -> Self {
        Self::invalid(format!("the guest has no RAM at {address:#x}"))
    }
}

impl From<VerbError> for Refusal {
    fn from(error: VerbError) -> Self {
        let status = match error.errno() {
            Errno::NOMEM => Status::LimitExceeded,
            Errno::BUSY => Status::Busy,
            _ => Status::BadParameter,
        };
        Self::new(status, error)
    }
}

impl From<softib_control::Error> for Refusal {
    fn from(error: softib_control::Error) -> Self {
        Self::new(Status::Internal, error)
    }
}
