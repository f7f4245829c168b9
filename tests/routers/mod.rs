//! Several subnets, and the routers between them.

mod forwarding;
mod ip;
mod planning;
mod programs;
pub mod site;
