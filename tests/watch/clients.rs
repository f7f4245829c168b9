//! The server beside clients that are idle, slow or endless.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::printed::between;
use crate::support::{DEADLINE, Fabric, SOFTIB};
use crate::watch::watcher::Watcher;

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";

fn connect(watcher: &Watcher, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&watcher.address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// All that comes until the server closes the connection.
fn reply(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn peak_mebibytes(watcher: &Watcher) -> u64 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", watcher.process.pid().as_raw_nonzero())).unwrap();
    between(&status, "VmHWM:", "kB").trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_new_client_is_answered_beside_a_thousand_idle_or_slow_ones() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    // Its metrics are several times what a connection buffers.
    let fabric = Fabric::up(&["fat-tree:hosts=400,radix=36"]);
    let watcher = Watcher::start(fabric.command("sh").args([
        "-c",
        "ulimit -n 1024; exec \"$@\"",
        "sh",
        SOFTIB,
        "watch",
    ]));
    let size = watcher.get("/metrics").len();
    assert!(size > 3 << 20, "{size}");

    for text in ["", "GET / HTTP/1.1\r\nHost: loc", SCRAPE] {
        let crowd = Vec::from_iter((0..1000).map(|_| connect(&watcher, text)));
        assert!(watcher.get("/").contains("<canvas") && watcher.get("/metrics").contains("softib_sweep_age"));
        let descriptors =
            fs::read_dir(format!("/proc/{}/fd", watcher.process.pid().as_raw_nonzero())).unwrap();
        assert!(descriptors.count() < 300);
        drop(crowd);
    }
    assert!(peak_mebibytes(&watcher) < 256, "{}", peak_mebibytes(&watcher));
    fabric.ask("link down node1");
    watcher.wait_for_finding("node1 hca0 port 1 is down");
}

#[test]
fn endless_headers_and_bodies_are_cut_off_and_half_a_header_times_out() {
    let fabric = Fabric::up(&[]);
    let watcher = Watcher::of(&fabric);
    let unfinished = connect(&watcher, "GET / HTTP/1.1\r\n");
    for start in [
        "GET /",
        "GET / HTTP/1.1\r\nHost: localhost\r\nCookie: ",
        "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n",
    ] {
        let (mut stream, mebibyte) = (connect(&watcher, start), vec![b'a'; 1 << 20]);
        assert!((0..64).any(|_| stream.write_all(&mebibyte).is_err()), "{start:?}");
    }
    assert_eq!(reply(unfinished), "");
    assert_eq!(watcher.lines("findings"), [""; 0]);
}

#[test]
fn a_connection_carries_several_requests_and_each_answer_has_the_protective_headers() {
    let fabric = Fabric::up(&[]);
    let watcher = Watcher::of(&fabric);
    let stream = connect(
        &watcher,
        "HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n\
         GET / HTTP/1.1\r\nHost: localhost\r\nHost: elsewhere.test\r\n\r\n\
         GET / HTTP/1.0\r\n\r\n",
    );
    stream.shutdown(Shutdown::Write).unwrap();
    let text = reply(stream);
    let statuses = text.lines().filter(|line| line.starts_with("HTTP/")).map(|line| &line[9..12]);
    assert_eq!(Vec::from_iter(statuses), ["200", "403", "403"]);
    assert!(
        text.contains(&format!("Content-Length: {}\r\n", watcher.get("/").len()))
            && !text.contains("<canvas")
    );
    for header in
        ["Content-Security-Policy: default-src 'self'", "X-Content-Type-Options: nosniff", "no-store"]
    {
        assert_eq!(text.matches(header).count(), 3, "{text}");
    }
}
