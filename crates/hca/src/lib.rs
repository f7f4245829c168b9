//! An adapter: verbs objects and the RC, UC and UD transports.
//!
//! Each open device is a [`Context`], which keeps what peers need of it in shared memory. The
//! thread that posts a request does the work of both adapters, so the target's process need take no
//! part. `docs/architecture.md` describes the scheme and why it survives a killed process.

mod address;
mod context;
mod cq;
mod domain;
mod events;
mod keys;
pub mod limits;
mod pace;
mod paging;
mod peer;
mod progress;
mod qp;
mod receive;
mod shared;
mod srq;
mod table;
mod tools;
mod transport;
mod verbs;
mod words;

pub use context::{Context, Opening, Services};
pub use cq::CqEventCounts;
pub use events::{AsyncEvent, CompletionChannel};
pub use keys::{RegionChange, Registration, WindowKind};
pub use paging::Prefetch;
pub use peer::{Identity, PeerFiles, PeerWatch, ProcessFiles};
pub use qp::{AttributeMask, Capacity, Group, Poster, QpAttributes, QpDescription, QpRequest};
pub use shared::meter::Reading;
pub use shared::switchboard::{ClientId, Registry};
pub use srq::SrqAttributes;
pub use transport::RecordedRequest;
pub use verbs::*;
