//! A fabric whose adapters present RoCE. `tests/cm` has its rdma_cm cases and programs, under names that
//! hold `roce`, and `tests/pyverbs` has rdma-core's suite.

mod cases;
mod commands;
mod mlx5;
mod stock;

const ETHERNET: [&str; 2] = ["--link-layer", "ethernet"];

fn up() -> crate::support::Fabric {
    crate::support::Fabric::up(&ETHERNET)
}
