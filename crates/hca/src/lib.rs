//! An adapter: verbs objects and the RC, UC and UD transports.
//!
//! Each open device is a [`Context`], which keeps what peers need of it in [shared memory](softib_shm). A request
//! passes four things that know little of each other:
//!
//! | | Module | |
//! |---|---|---|
//! | When it runs | `qp`, `timers` | At once, or when its wait is over |
//! | The way it travels | `transport`, `serving` | Directly, or handed over and completed later |
//! | The responder's rules | `rules` | The same on every way, with no I/O |
//! | The memory behind a key | `keys`, `peer` | A range of the responder's process |

mod address;
mod arrival;
mod background;
mod context;
mod cq;
mod domain;
mod events;
mod keys;
pub mod limits;
mod messages;
mod notifier;
mod pace;
mod paging;
mod peer;
mod qp;
mod receive;
mod rules;
mod scheduler;
mod serving;
mod srq;
mod table;
mod timers;
mod tools;
mod transport;
mod verbs;
mod words;

pub use background::Background;
pub use context::{Context, Opening, Services};
pub use cq::CqEventCounts;
pub use events::{AsyncEvent, CompletionChannel};
pub use keys::{RegionChange, Registration, WindowKind};
pub use paging::Prefetch;
pub use peer::{Identity, PeerFiles, PeerWatch, ProcessFiles};
pub use qp::{AttributeMask, Capacity, Group, Poster, QpAttributes, QpDescription, QpRequest};
pub use scheduler::Scheduler;
pub use softib_shm::meter::Reading;
pub use softib_shm::switchboard::{ClientId, Registry};
pub use srq::SrqAttributes;
pub use transport::RecordedRequest;
pub use verbs::*;
