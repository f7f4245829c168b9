//! RDMA between two fabrics' gateways, beside TCP on the same cable.

use crate::ethernet::Machines;
use crate::programs::two_cpus;
use crate::support::pair::{wait_for_both, wait_for_listener};
use crate::support::report::perftest_rows;
use crate::support::{Process, program, run};

const MIB: f64 = (1 << 20) as f64;

/// Each has one core, for its program and its gateway.
fn machines(mtu: u32) -> Machines {
    let [near, far] = two_cpus().unwrap().map(|cpu| format!("taskset -c {cpu}"));
    Machines::behind([&near, &far], mtu, "")
}

/// In bytes a second.
pub fn write_bandwidth(mtu: u32) -> f64 {
    let machines = machines(mtu);
    let (_gateways, [near, far]) = (machines.start_gateways(), &machines.fabrics);
    let line = "ib_write_bw -R -F -s 1048576 -n 1500";
    let report = wait_for_both(far.listen(line), near.spawn("node1", &format!("{line} 10.7.2.9"))).client;
    assert!(far.counted()[1] as f64 >= 1500.0 * MIB, "the port did not count the bytes");
    perftest_rows(&report.stdout)[0][3] * MIB
}

/// Between the two machines themselves, with the kernel's default offloads.
pub fn tcp_bandwidth(mtu: u32) -> f64 {
    let (machines, iperf3) = (machines(mtu), program("iperf3"));
    let [near, far] = machines.fabrics.each_ref().map(|fabric| &fabric.0);
    for (machine, address) in [(near, "10.9.0.1/24"), (far, "10.9.0.2/24")] {
        run(machine.command("ip").args(["addr", "add", address, "dev", "eth0"])).success();
    }
    let server = Process::spawn(far.command(&iperf3).args(["-s", "-1"]));
    // It is in its machine's namespace only once it has started.
    server.wait_while_alive("it starts", || {
        std::fs::read_to_string(format!("/proc/{}/comm", server.pid().as_raw_nonzero()))
            .is_ok_and(|it| it == "iperf3\n")
    });
    wait_for_listener(&server, crate::layers::IPERF3_PORT);
    let client = Process::spawn(near.command(&iperf3).args(["-Jt1", "-c", "10.9.0.2"]));
    crate::layers::bytes_per_second(wait_for_both(server, client).client)
}
