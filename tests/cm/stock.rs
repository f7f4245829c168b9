//! Stock programs that connect by address, with the options that one would type on a cluster.

use crate::cm::site::Site;
use crate::support::pair::{free_port, wait_for_both, wait_for_listener};
use crate::support::printed::assert_has;
use crate::support::report::perftest_rows;
use crate::support::{Output, Process, fast_clock, rdma_prefix, run};

/// Makes a test of each function at each site, such as `stock::rping::under_opensm`.
macro_rules! at {
    ($sites:tt $($check:ident)*) => { $(mod $check { at!(@sites $check $sites); })* };
    (@sites $check:ident [$($site:ident)*]) => {
        $(#[test]
        fn $site() {
            if let Some(site) = crate::cm::site::Site::$site() {
                super::$check(&site);
            }
        })*
    };
}

at!([two_hosts under_opensm on_a_twin one_host] rping ucmatose udaddy mckey rdma_server cmtime perftest);
at!([two_hosts under_opensm on_a_twin one_host strictly] fi_pingpong ucx_perftest);
at!([two_hosts] other_ways_to_connect rsockets);

mod roce {
    use super::*;

    at!([roce_between_hosts roce_on_one_host] rping mckey perftest);
    at!([roce_between_hosts] udaddy fi_pingpong ucx_perftest rsockets);
}

fn rping(site: &Site) {
    let line = "rping -V -C 100 -S 8192";
    // Each ping is read from the client and written back.
    site.carries("rping", 2 * 100 * 8192, || {
        site.connect(&format!("{line} -s"), &format!("{line} -c -a {}", site.server))
    });
}

/// ucmatose and udaddy send so many messages each way on each of four connections.
fn exchange(site: &Site, program: &str, address: &str) {
    let line = format!("{program} -c 4 -C 50 -S 1000");
    let ends =
        site.carries(program, 2 * 4 * 50 * 1000, || site.connect(&line, &format!("{line} -s {address}")));
    for end in [ends.server, ends.client] {
        assert_has(&end.stdout, &["data transfers complete"]);
        assert_has(&end.stdout, &["return status 0"]);
    }
}

fn ucmatose(site: &Site) {
    exchange(site, "ucmatose", &site.server);
}

fn udaddy(site: &Site) {
    exchange(site, "udaddy", &site.server);
}

fn mckey(site: &Site) {
    let line = |host| format!("mckey -m 239.1.1.1 -b {host} -C 100 -S 1000");
    let ends = site.carries("mckey", 100 * 1000, || {
        let receiver = site.start_until(&mut site.on_server(&line(&site.server)), "joined");
        wait_for_both(receiver, Process::spawn(site.on_client(&line(&site.client)).arg("-s")))
    });
    assert_has(&ends.server.stdout, &["data transfers complete"]);
}

fn rdma_server(site: &Site) {
    let client = format!("rdma_client -s {}", site.server);
    // The two messages have only 16 bytes each, so this counts the REQ, REP and RTU too.
    let ends = site.carries("rdma_server", 2 * 16 + site.mads(3), || site.connect("rdma_server", &client));
    assert_has(&ends.server.stdout, &["rdma_server: end 0"]);
    assert_has(&ends.client.stdout, &["rdma_client: end 0"]);
}

/// It sends no data: each of 100 connections takes a path query, and a REQ, REP, RTU, DREQ and DREP.
fn cmtime(site: &Site) {
    let client = site.carries("cmtime", 100 * (256 + site.mads(5)), || {
        if rdma_prefix().is_some() {
            return current_cmtime(site);
        }
        let server = site.start_until(&mut site.on_server("cmtime"), "listens");
        let client = run(&mut site.on_client(&format!("cmtime -s {}", site.server))).success();
        assert!(!server.has_ended(), "{server}");
        client
    });
    assert!(!client.stdout.contains("error") && client.stderr.is_empty(), "{client}");
    assert!(client.stdout.to_lowercase().contains("disconnect"), "{client}");
}

/// Newer rdma-core has rewritten it: the ends meet over TCP, and both finish.
fn current_cmtime(site: &Site) -> Output {
    let port = free_port();
    let line = |host| format!("cmtime -b {host} -C {} -p {port}", site.server);
    let server = Process::spawn(site.on_server(&line(&site.server)).arg("-L"));
    wait_for_listener(&server, port);
    wait_for_both(server, Process::spawn(&mut site.on_client(&line(&site.client)))).client
}

fn perftest(site: &Site) {
    let fast_clock = fast_clock();
    for (program, size) in [
        ("ib_send_lat", 4096),
        ("ib_send_bw -c UD", 1024),
        ("ib_write_bw", 65536),
        ("ib_read_bw", 65536),
        ("ib_atomic_lat", 8),
    ] {
        let size_option = if size == 8 { String::new() } else { format!("-s {size}") };
        let line = format!("{program} -R -F -n 200 {size_option}");
        let report = site.carries(program, 200 * size, || {
            let server = site.start_until(site.on_server(&line).env("LD_PRELOAD", &fast_clock), "listens");
            let client =
                Process::spawn(site.on_client(&line).arg(&site.server).env("LD_PRELOAD", &fast_clock));
            wait_for_both(server, client).client
        });
        let rows = perftest_rows(&report.stdout);
        assert!(rows.len() == 1 && rows[0][..2] == [size as f64, 200.0], "{report}");
    }
}

fn fi_pingpong(site: &Site) {
    for (endpoint, size) in [("msg", 65536), ("rdm", 65536), ("dgram", 1024)] {
        let line = format!("fi_pingpong -p verbs -e {endpoint} -c -I 100 -S {size}");
        let ends = site.carries(&line, 2 * 100 * size, || site.meet(&line, ["-B", "-P"]));
        assert_has(&ends.client.stdout, &["=100"]);
    }
}

fn ucx_perftest(site: &Site) {
    // On one host UCX rightly prefers shared memory, unless it is told otherwise.
    let transports = if site.is_one_host() { "env UCX_TLS=ib" } else { "" };
    for (test, size) in [
        ("tag_lat", 1024),
        ("tag_bw", 65536),
        ("ucp_put_bw", 65536),
        ("ucp_get", 65536),
        ("ucp_fadd", 8),
        ("ucp_cswap", 8),
    ] {
        let line = format!("{transports} ucx_perftest -t {test} -s {size} -n 1000 -w 10");
        let ends = site.carries(&line, 1000 * size, || site.meet(&line, ["-p", "-p"]));
        assert_has(&ends.client.stdout, &["Final:"]);
        for end in [ends.server, ends.client] {
            assert!(!end.stdout.contains("UCX  ERROR") && !end.stdout.contains("UCX  WARN"), "{end}");
        }
    }
}

/// By 127.0.0.1, by GID, in the other port spaces, and with the options that change how an id is used.
fn other_ways_to_connect(site: &Site) {
    exchange(site, "ucmatose -m -t 32 -a 18", "127.0.0.1");
    exchange(site, "ucmatose -P ib", &site.server);
    exchange(site, "udaddy -P ipoib", &site.server);

    let gid = run(&mut site.on_server("cat /sys/class/infiniband/hca0/ports/1/gids/0")).success().stdout;
    for program in ["ucmatose", "udaddy"] {
        let line = format!("{program} -f gid -C 50 -S 1000");
        site.carries(&line, 2 * 50 * 1000, || {
            site.connect(&format!("{line} -b {gid}"), &format!("{line} -s {gid}"))
        });
    }

    let line = "rping -q -V -C 10 -S 8192";
    site.carries(line, 2 * 10 * 8192, || {
        site.connect(&format!("{line} -s -a ::"), &format!("{line} -c -a {}", site.server))
    });
}

fn rsockets(site: &Site) {
    let line = "rstream -T verify -I 10 -C 10 -S 65536";
    site.carries(line, 2 * 100 * 65536, || site.connect(line, &format!("{line} -s {}", site.server)));
}
