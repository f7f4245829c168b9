//! What runs on top of the fabric: IP and Ethernet with `--netns`, sockets and storage.

#[path = "../stock/account.rs"]
mod account;
#[allow(dead_code)]
#[path = "../mpi/job.rs"]
mod job;
#[path = "../mpi/library.rs"]
mod library;
#[allow(dead_code)]
#[path = "../management/opensm.rs"]
mod opensm;
#[path = "../stock/pair.rs"]
mod pair;
#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod ip;
mod namespaces;
mod outages;
mod sockets;
mod storage;
