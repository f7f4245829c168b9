//! The RDMA connection manager, judged by C programs on stock librdmacm and by stock programs.

// These serve other tests too, which use the rest of them.
#[allow(dead_code)]
#[path = "../management/cabling.rs"]
mod cabling;
#[allow(dead_code)]
#[path = "../management/opensm.rs"]
mod opensm;
#[path = "../stock/pair.rs"]
mod pair;
#[allow(dead_code)]
#[path = "../management/printed.rs"]
mod printed;
#[path = "../stock/report.rs"]
mod report;
#[allow(dead_code)]
#[path = "../verbs/runner.rs"]
mod runner;
#[allow(dead_code)]
#[path = "../management/subnet.rs"]
mod subnet;
#[path = "../support/mod.rs"]
mod support;

mod cases;
mod site;
mod stock;
