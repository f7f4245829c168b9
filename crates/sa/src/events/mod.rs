//! Event forwarding: who has subscribed to what, and the reports on their way (IBA 13.4.11).

mod reports;
mod subscriptions;

pub(crate) use reports::Reports;
pub(crate) use subscriptions::{Subject, Subscriptions};
