//! An adapter: verbs objects and the RC, UC and UD transports.
//!
//! Each open device is a [`Context`]: a [`Device`], which keeps what peers need in [shared memory](softib_shm), and a
//! table for each kind of object. A request passes four things that know little of each other:
//!
//! | | Module | |
//! |---|---|---|
//! | When it runs | `schedule`, `qp`, `timers` | At once; late, from a seed; or when its wait is over |
//! | The way it travels | `transport`, `serving` | Directly; handed over and completed later; or as packets |
//! | The responder's rules | `rules` | The same on every way, with no I/O |
//! | The memory behind a key | `keys`, `peer` | A range of the responder's process, the pages that were once there, or a guest's |

mod address;
mod arrival;
mod attributes;
mod background;
mod context;
mod cq;
mod device;
mod domain;
mod events;
mod finding;
mod guest;
mod keys;
pub mod limits;
mod memlock;
mod memory;
mod messages;
mod mlx5;
mod notifier;
mod pace;
mod peer;
mod probing;
mod qp;
mod queues;
mod receive;
mod request;
mod rules;
mod schedule;
mod scheduler;
mod services;
mod serving;
mod srq;
mod table;
mod timers;
mod tools;
mod transport;
mod verbs;
mod words;

pub use address::AddressHandles;
pub use attributes::{AttributeMask, QpAttributes, transition_attributes};
pub use background::Background;
pub use context::Context;
pub use cq::{Cqs, EventCounts};
pub use device::Device;
pub use domain::Domains;
pub use events::{AsyncEvent, CompletionChannel};
pub use guest::GuestContext;
pub use keys::{
    Keys, LostPages, RegionChange, Registration, has_pinned_regions, may_be_pinned, registrations,
};
pub use mlx5::SendOperations;
pub use peer::{Identity, PeerFiles, PeerWatch, ProcessFiles};
pub use probing::{Probing, QueueKind};
pub use qp::{Capacity, Poster, QpDescription, QpRequest, Qps};
pub use request::CallSite;
pub use scheduler::Scheduler;
pub use services::{Opening, RecordedRequest, Services};
pub use softib_shm::meter::Reading;
pub use softib_shm::switchboard::{ClientId, Registry};
pub use srq::{SrqAttributes, Srqs};
pub use transport::{Ingress, Owner};
pub use verbs::*;
pub use words::{RecentRepeats, Repeats};
