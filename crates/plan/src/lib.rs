//! What an operator asks of a fabric on paper: is it cabled right, are its routes good, what has changed,
//! and what should be bought.

mod compare;
mod design;
pub mod export;
mod findings;
mod oversubscription;
mod report;
mod routed;
mod suspects;
mod words;

pub use compare::{Comparison, Outage};
pub use design::{Design, Needs, Prices, designs};
pub use findings::{AcceptError, Accepted, Finding, Kind, Location, Severity};
pub use report::{Counts, Measured, Report};
pub use routed::{Routed, Routes};
pub use softib_route::parallel;
pub use suspects::{Suspect, SuspectEnd, write_suspects};
pub use words::{count, grouped, tier_name};
