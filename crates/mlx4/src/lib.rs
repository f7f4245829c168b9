//! A ConnectX-3 for a virtual machine, as Linux's `mlx4` drivers and rdma-core's provider use one.
//!
//! This crate only translates. It reads commands and work requests from the guest's memory, gives them to an ordinary
//! [adapter](softib_hca::GuestContext), and writes back completions and events. So a guest's traffic has the rules,
//! routes, counters, faults and explanations of any other. MADs go to the daemon as they are.
//!
//! All that a guest writes is untrusted. Each value is read once, each address is checked against the guest's RAM, and
//! each call does a bounded amount of work.

pub mod abi;
mod adapter;
mod commands;
mod cq;
mod device;
mod diagnostics;
mod eq;
mod error;
mod firmware;
mod management;
mod memory;
mod multicast;
mod objects;
mod qp;
mod quota;
mod receives;
mod regions;
mod sends;
mod srq;

pub use adapter::ConnectX3;
