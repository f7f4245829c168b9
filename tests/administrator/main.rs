//! The built-in subnet administrator, judged by osmtest and by OpenSM's answers to the same requests.

// These are the management tests' own, and have more than is needed here.
#[allow(dead_code)]
#[path = "../management/cabling.rs"]
mod cabling;
#[allow(dead_code)]
#[path = "../management/opensm.rs"]
mod opensm;
#[allow(dead_code)]
#[path = "../management/printed.rs"]
mod printed;
#[allow(dead_code)]
#[path = "../management/subnet.rs"]
mod subnet;
#[path = "../support/mod.rs"]
mod support;

mod answers;
mod differential;
mod osmtest;
mod requests;
