//! Running fabrics: each recipe, each engine, a cluster's own tables, and what the diagnostics print of them.

use crate::support::desk::{Desk, kinds};
use crate::support::pair::Server;
use crate::support::printed::assert_has;
use crate::support::simulator::entries;
use crate::support::{Fabric, Sandbox, program, run, shared};

/// The bytes are checked by the program, and the ports must have counted them.
fn assert_carries_data(fabric: &Fabric) {
    let hosts = fabric.hosts();
    let (first, last) = (&hosts[0], &hosts[hosts.len() - 1]);
    let pingpong = |host| fabric.on(host, &["ibv_rc_pingpong", "-c", "-n", "20", "-s", "16384"]);
    Server::start(&mut pingpong(last)).serve(&mut pingpong(first));
    assert!(
        fabric.counters().iter().filter(|port| port.is_switch() && port.xmit_bytes > 20 * 16384).count() >= 4
    );
}

#[test]
fn each_recipe_runs() {
    for recipe in [
        "fat-tree:hosts=60,radix=12,oversubscription=2",
        "rail-optimised:hosts=40",
        "fastree:hosts=96",
        "thintree:hosts=300",
        "thintree:hosts=200,wiring=b",
        "dragonfly+:hosts=100,radix=8",
        "slim-fly:hosts=200",
        "torus:dims=3x4x5",
        "mesh:dims=3x3",
        "hypercube:dims=4",
        "hyperx:dims=3x4",
    ] {
        assert_carries_data(&Fabric::up(&[recipe]));
    }
}

#[test]
fn each_engine_runs_or_says_why_not() {
    for (recipe, engine) in [
        ("fat-tree:radix=8", "minhop"),
        ("fat-tree:radix=8", "ftree"),
        ("torus:dims=5x5", "updn"),
        ("torus:dims=5x5", "dor"),
        ("torus:dims=5x5", "acyclic"),
    ] {
        let fabric = Fabric::up(&[recipe, "--engine", engine]);
        assert_eq!(fabric.status()["engine"], engine);
        assert_carries_data(&fabric);
    }
    for (engine, why) in [("minhop", "a credit loop"), ("ftree", "it is no tree")] {
        assert_has(
            &run(&mut Sandbox::new().softib(&["up", "torus:dims=5x5", "--engine", engine])).code(2).stderr,
            &[why],
        );
    }
}

#[test]
fn a_twin_runs_on_the_tables_that_it_is_given_faults_and_all() {
    let desk = Desk::new();
    desk.run("softib route torus:dims=5x5 --engine minhop -o tables").code(1);
    let fabric = Fabric::up(&["torus:dims=5x5", "--tables", desk.path("tables").to_str().unwrap()]);
    assert_eq!(fabric.status()["engine"], "file");
    assert_eq!(
        entries(&fabric.run("node1", &[&program("dump_fts")]).success().stdout),
        entries(&desk.read("tables"))
    );
    assert_carries_data(&fabric);

    desk.run("softib route -o sound").success();
    desk.write(
        "broken",
        desk.read("sound")
            .split_inclusive('\n')
            .filter(|line| !line.contains("'node9 hca0'") || line.contains(" 001 "))
            .collect::<String>(),
    );
    let mut trace =
        Sandbox::new().softib(&["run", "--tables", "broken", "--", &program("ibtracert"), "7", "15"]);
    let output = run(trace.current_dir(desk.path("")));
    assert!(!output.status.success() && output.stderr.contains("the tables lose"), "{output}");
}

#[test]
fn a_real_cluster_runs_on_its_own_tables() {
    let Some(fabrics) = shared::folder().map(|shared| shared.join("fabrics")) else { return };
    let [cabling, tables] = ["ports/plafrim-qdr-ddr.txt", "tables/plafrim"].map(|name| fabrics.join(name));
    let fabric = Fabric::up(&[cabling.to_str().unwrap(), "--tables", tables.to_str().unwrap()]);
    let dumped: String = std::fs::read_dir(tables)
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    assert_eq!(entries(&fabric.run("devel03", &[&program("dump_fts")]).success().stdout), entries(&dumped));
    assert_carries_data(&fabric);
}

#[test]
fn whatever_the_diagnostics_print_of_a_twin_is_the_same_fabric() {
    let (recipe, desk) = ("fat-tree:hosts=12,radix=12,ports=2,rate=hdr", Desk::new());
    let fabric = Fabric::up(&[recipe]);
    for line in [
        "ibnetdiscover",
        "ibnetdiscover -p",
        "ibnetdiscover -g",
        "ibnetdiscover -f",
        "iblinkinfo",
        "iblinkinfo -l",
    ] {
        let mut words = line.split(' ');
        desk.write(
            "scan",
            run(fabric.on("node1", &[&program(words.next().unwrap())]).args(words)).success().stdout,
        );
        let output = desk.run(&format!("softib check scan --against {recipe} --json")).success();
        let report = output.json();
        assert_eq!((kinds(&report), &*output.stderr), (vec![], ""), "{line}");
        assert_eq!(
            (&report["adapters"], &report["comparison"]["moved_routes"]),
            (&12.into(), &0.into()),
            "{line}"
        );
    }
}

#[test]
fn pcie_finds_a_hosts_adapters() {
    let fabric = Fabric::up(&["fat-tree:rate=hdr,rails=2"]);
    let report = fabric.run("node1", &[crate::support::SOFTIB, "pcie", "--json"]).success().json();
    let adapters = report["adapters"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {} {} {}", it["name"], it["link"], it["slot"], it["bottleneck"]));
    assert_eq!(
        Vec::from_iter(adapters),
        [0, 1].map(|rail| format!(r#""hca{rail}" "4xHDR" "gen4x16" "link""#))
    );
}
