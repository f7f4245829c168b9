//! What works without `--netns` works with it, and where it cannot be had, softib says why.

use std::fs;

use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::job::{Job, confine};
use crate::support::library::Library;
use crate::support::{SOFTIB, Sandbox, run, wait_until};

fn runs_stock_programs(cluster: &Cluster) {
    let pingpong = "ibv_rc_pingpong -c -g 0 -n 100";
    cluster.carries(409_600, || cluster.meet(18515, pingpong, &format!("{pingpong} node9")));
    let perftest = "ib_write_bw -F -n 100";
    cluster.carries(6_553_600, || cluster.meet(18515, perftest, &format!("{perftest} node9")));
    cluster.carries(10_000, || cluster.connect("rping -s -V -S 1000", "rping -c -V -S 1000 -C 10 -a node9"));
    let fabric = "fi_pingpong -p verbs -e msg -c -S 4096 -I 50";
    cluster.carries(204_800, || cluster.meet(47592, fabric, &format!("{fabric} node9")));
}

fn runs_mpi(cluster: &Cluster, library: Library, options: &str) {
    let program = cluster.0.reach(&library.check());
    let mut command = cluster.on("node1", &format!("{} {options} {}", library.mpirun(), program.display()));
    let job = cluster.carries(1 << 20, || Job::read(run(confine(&mut command))));
    assert_eq!(job.placement, ["node1", "node9"], "{}", job.output);
    job.assert_quiet();
}

#[test]
fn verbs_rdma_cm_and_mpi_run_as_an_ordinary_user() {
    let cluster = Cluster::up(Account::ordinary(), "--netns");
    runs_stock_programs(&cluster);
    runs_mpi(&cluster, Library::OpenMpi, "-H node1,node9");
    runs_mpi(&cluster, Library::Mpich, "-hosts node1,node9");
    assert_eq!(cluster.sh("node9", "ibnetdiscover -H").lines().count(), 16);
    assert_eq!(cluster.sh("node9", "id -u"), run(cluster.0.command("id").arg("-u")).stdout);
}

#[test]
fn roce_ports_have_ethernet_interfaces() {
    let cluster = Cluster::up(Account::current(), "--netns --link-layer ethernet --vlan 3");
    cluster.carries(24_000, || cluster.ping("node1", "-s 8000 node9"));
    cluster.ping("node1", &cluster.link_local("node9", "roce0"));
    cluster.ping("node1", "node9-roce0.3");
    runs_stock_programs(&cluster);
}

#[test]
fn rdma_cm_takes_the_partition_of_a_childs_address() {
    let cluster = Cluster::partitioned(Account::current(), "--netns");
    let file = cluster.file("child.pcap");
    let script =
        "softib exec node9 -- rping -s -a node9-ib0.8005 & until softib log | grep -q listens; do kill -0 $!; sleep 0.02; done
                  rping -c -V -C 3 -a node9-ib0.8005; wait $!";
    let partitions = cluster.file("partitions.conf");
    let mut private = cluster.0.softib(&["run", "--name", "child", "--netns", "--partitions"]);
    run(private.arg(partitions).arg("--capture").arg(&file).args(["--", "sh", "-ec", script])).success();
    let fields = ["-n", "-Y", "infiniband.reth", "-T", "fields", "-e", "infiniband.bth.p_key", "-r"];
    let keys = run(cluster.0.command("tshark").args(fields).arg(&file)).success().stdout;
    assert_eq!(keys, "32773\n".repeat(6));
    cluster.sh("node9", "true");
    assert!(!cluster.attempt("node2", "rping -c -C 1 -a 10.128.5.9").status.success());
    assert!(cluster.softib("log").contains("it is in partition 0x8005, and node2 is not"));
}

#[test]
fn a_host_looks_like_one_with_an_adapter() {
    let cluster = Cluster::up(Account::ordinary(), "--netns fat-tree:hosts=4,rails=2");
    let shown = cluster.sh("node2", "hostname; hostname -i; ls /sys/class/net; cat /sys/class/net/ib1/type");
    assert_eq!(shown, "node2\n10.77.0.2\neoib0\nib0\nib1\nlo\n32\n");
    let address = cluster.sh("node2", "cat /sys/class/net/ib1/address");
    assert_eq!(address.split(':').count(), 20);
    assert!(cluster.sh("node2", "ip addr").contains(&format!("link/infiniband {}", address.trim())));
    cluster.ping("node1", "node2-ib1");
    cluster.softib("link down node1/hca0:1");
    cluster.ping("node1", "node3-ib1");
}

#[test]
fn the_variables_of_env_lead_into_the_namespace() {
    let cluster = Cluster::up(Account::ordinary(), "--netns");
    let variables = cluster.softib("env node9");
    let script = "readlink /proc/self/ns/net; ping -n -c 1 -w 30 node1 >/dev/null";
    let shown =
        run(cluster.0.command("env").arg("-i").args(variables.lines()).args(["sh", "-ec", script])).success();
    assert_eq!(shown.stdout, cluster.sh("node9", "readlink /proc/self/ns/net"));
    assert_ne!(shown.stdout, cluster.sh("node1", "readlink /proc/self/ns/net"));
}

#[test]
fn only_a_programs_own_packets_count_as_traffic_and_nothing_is_left() {
    let sandbox = Sandbox::new();
    let with = |script| {
        run(&mut sandbox.softib(&[
            "run",
            "--netns",
            "--require-traffic",
            "--count-ip",
            "--",
            "sh",
            "-ec",
            script,
        ]))
    };
    let idle = with("softib exec node9 -- true; softib log").code(1);
    assert!(idle.stderr.contains("no data crossed") && !idle.stdout.contains("failure"), "{idle}");
    let log = with("ping -n -c 1 -w 30 node9 >/dev/null; softib log").success().stdout;
    let drivers =
        Vec::from_iter(log.lines().filter_map(|line| line.strip_suffix(']')?.split("EoIB, pid ").nth(1)));
    assert!(drivers.len() == 2 && !log.contains("failure"), "{log}");
    wait_until("the drivers are gone", || {
        drivers.iter().all(|pid| !fs::exists(format!("/proc/{pid}")).unwrap())
    });
    assert_eq!(sandbox.runtime_dir().read_dir().unwrap().count(), 0);
}

#[test]
fn ip_is_traffic_only_if_asked() {
    let ping = |options: &[&str]| {
        let words = ["--", "ping", "-n", "-c", "1", "-s", "1500", "-w", "30", "node9"];
        run(Sandbox::new().softib(&["run", "--netns"]).args(options).args(words))
    };
    let refused = ping(&["--require-traffic"]).code(1);
    assert!(refused.stderr.contains("no data crossed") && refused.stderr.contains("--count-ip"), "{refused}");
    ping(&["--require-traffic=3000", "--count-ip"]).success();
    ping(&["--require-traffic=1M", "--count-ip"]).code(1);
}

#[test]
fn a_machine_that_forbids_it_is_explained() {
    let sandbox = Sandbox::new();
    for (setup, cause) in [
        ("echo 0 > /proc/sys/user/max_net_namespaces; exec", "user.max_net_namespaces"),
        (
            "echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set -all",
            "user.max_user_namespaces",
        ),
        ("mount -t tmpfs none /dev/net; exec", "--device /dev/net/tun"),
    ] {
        let script = format!("{setup} \"$0\" run --netns -- true");
        let error =
            run(sandbox.command("unshare").args(["-rm", "sh", "-ec", &script, SOFTIB])).code(2).stderr;
        assert!(error.contains("--netns needs") && error.contains(cause), "{error}");
    }
    for (options, cause) in [
        ("--vlan 7", "--netns"),
        ("--netns --vlan 4095", "1..=4094"),
        ("--netns --ipoib-mode connected --link-layer ethernet", "RoCE ports have Ethernet interfaces"),
    ] {
        let error = run(sandbox.softib(&["up"]).args(options.split(' '))).code(2).stderr;
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(sandbox.runtime_dir().read_dir().unwrap().count(), 0);
}

#[test]
fn the_rust_library_can_ask_for_namespaces() {
    let fabric = softib_testing::Fabric::builder().program(SOFTIB).flag("--netns").start().unwrap();
    run(fabric.command("node9", "ping").args(["-n", "-c", "1", "-w", "30", "node1"])).success();
    assert!(fabric.data_packets().unwrap() > 0);
}

#[test]
fn a_roce_ports_active_mtu_follows_its_interface() {
    let cluster = Cluster::up(Account::ordinary(), "--netns --link-layer ethernet");
    let active_mtu = |host, first: &str| {
        let info = run(&mut cluster.on(host, &format!("{first} ibv_devinfo"))).success().stdout;
        crate::support::report::values(&info, "active_mtu")[0].to_owned()
    };
    assert_eq!(active_mtu("node1", "ip link set roce0 mtu 1500;"), "1024 (3)");
    assert_eq!(active_mtu("node9", ""), "2048 (4)");
    cluster.ping("node1", "node9");
    assert_eq!(active_mtu("node1", "ip link set roce0 mtu 9000;"), "4096 (5)");
}
