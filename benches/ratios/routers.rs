//! A path through a router, beside one within a subnet of the same fabric.

use crate::programs::{Column, MIB, Programs};
use crate::support::pair::wait_for_both;
use crate::support::report::perftest_rows;
use crate::support::{Fabric, Process};

/// node9 is beyond the router from node1, and node2 is not.
pub const FAR: &str = "node9";
pub const NEAR: &str = "node2";

impl Programs {
    pub fn routed_latency(&self, server: &str) -> f64 {
        self.by_rdma_cm(server, "ib_send_lat", 8, 100_000, Column::MedianLatency)
    }

    /// In microseconds, so that the ratio is one of costs.
    pub fn routed_write_time(&self, server: &str) -> f64 {
        1e6 / self.by_rdma_cm(server, "ib_write_bw", MIB, 2_000, Column::MessageRate)
    }

    fn by_rdma_cm(&self, server: &str, program: &str, size: u64, messages: u64, column: Column) -> f64 {
        let fabric = Fabric::up(&["subnets:count=2,hosts=8"]);
        let line = format!("{program} -R -F -s {size} -n {messages}");
        let end = |host, cpu| {
            let mut command = fabric.on(host, &["taskset", "-c", cpu]);
            command.args(line.split(' '));
            command
        };
        // On a busy machine perftest may fail to calibrate its clock, and then prints 0 or inf.
        let figures = (0..5).map(|_| {
            let listens = || fabric.log().matches("rdma_cm listens").count();
            let (before, listener) = (listens(), Process::spawn(&mut end(server, &self.server_cpu)));
            listener.wait_while_alive("the server listens", || listens() > before);
            let report =
                wait_for_both(listener, Process::spawn(end("node1", &self.client_cpu).arg(server))).client;
            let has_crossed = fabric.port("router1", 2).xmit_bytes >= size * messages;
            assert_eq!(has_crossed, server == FAR, "the router's counters are wrong for {server}");
            column.in_row(
                &perftest_rows(&report.stdout).pop().unwrap_or_else(|| panic!("no figures: {report}")),
            )
        });
        figures.into_iter().find(|figure| figure.is_normal()).expect("perftest cannot calibrate its clock")
    }
}
