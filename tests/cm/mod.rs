//! The RDMA connection manager, judged by C programs on stock librdmacm and by stock programs.

mod cases;
mod site;
mod stock;
