//! rsockets and uDAPL. `rstream` is among the programs that connect by address.

use std::env::consts::ARCH;

use crate::layers::cluster::Cluster;
use crate::support::account::Account;

#[test]
fn netpipe_runs_under_the_rsockets_preload_library() {
    let cluster = Cluster::up(Account::current(), "");
    let library = format!("/usr/lib/{ARCH}-linux-gnu/rsocket/librspreload.so");
    let output = cluster.file("np.out");
    let line =
        format!("env LD_PRELOAD={library}:$LD_PRELOAD NPtcp -i -n 20 -u 100000 -o {}", output.display());
    // The library falls back to TCP in silence, which moves no counter.
    let shown = cluster.carries(20 * 150_000, || cluster.connect(&line, &format!("{line} -h node9"))).client;
    assert!(
        shown.stderr.matches("Integrity check passed").count() > 20 && !shown.stderr.contains("fail"),
        "{shown}"
    );
}

#[test]
fn dtest_passes() {
    let cluster = Cluster::up(Account::current(), "");
    let line = "dtest -P ofa-v2-ib0 -b 65536";
    let ends = cluster
        .carries(100 * 65_536, || cluster.meet(15828, &format!("{line} -s"), &format!("{line} -h node9")));
    // It exits with 0 even when it fails.
    for end in [ends.server, ends.client] {
        assert!(end.stdout.contains("DAPL Test Complete. PASSED") && !end.stdout.contains("FAILED"), "{end}");
    }
}
