//! Tables that pass between softib and a stock OpenSM on ibsim.

use crate::support::desk::{Desk, kinds, number};
use crate::support::printed::assert_has;
use crate::support::simulator::{Simulator, entries};
use crate::support::{run, shared};

/// Has OpenSM bring up the desk's `fabric`, and leave its dumps on the desk. Returns its log.
fn opensm(desk: &Desk, options: &[&str]) -> String {
    let ibsim = Simulator::of_file(&desk.path("fabric"));
    let mut opensm = ibsim.opensm_command(None, &desk.path(""));
    let log = run(opensm.args(["--once", "-D", "0x43"]).args(options)).success().stdout;
    assert_has(&log, &["SUBNET UP"]);
    log
}

#[test]
fn opensm_loads_our_tables_and_dumps_the_same() {
    for recipe in ["fat-tree:hosts=50,radix=8", "slim-fly:q=3,hosts=36"] {
        let desk = Desk::new();
        desk.run(&format!("softib export {recipe} -o fabric")).success();
        desk.run("softib route fabric -o ours").success();
        let log = opensm(&desk, &["-R", "file", "-U", desk.path("ours").to_str().unwrap()]);
        assert_has(&log, &["file tables configured on all switches"]);

        // OpenSM gives other LIDs, so entries are compared by the port that they lead to.
        let by_port = |name| {
            let text = desk.read(name);
            let owner = |line: &str| {
                Some((
                    u16::from_str_radix(line.get(2..6)?, 16).ok()?,
                    line.split_once("portguid ")?.1[..18].to_owned(),
                ))
            };
            let owners: std::collections::HashMap<_, _> = text.lines().filter_map(owner).collect();
            entries(&text)
                .into_iter()
                .map(|((switch, lid), port)| (switch, owners[&lid].clone(), port))
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert!(by_port("ours").len() > 900);
        assert_eq!(by_port("ours"), by_port("opensm-lfts.dump"), "{recipe}");
    }
}

#[test]
fn opensm_refuses_tables_that_need_more_vls() {
    let desk = Desk::new();
    desk.run("softib export torus:dims=5x5 -o fabric").success();
    assert_has(&desk.run("softib route fabric --vls 4 -o ours").success().stderr, &["OpenSM cannot load it"]);
    let log = opensm(&desk, &["-R", "file", "-U", desk.path("ours").to_str().unwrap()]);
    assert!(log.contains("PARSE ERROR") && !log.contains("file tables configured"), "{log}");

    assert_eq!(desk.run("softib check fabric --tables ours --json").success().json()["routes"]["vls"], 4);
    let refusal = run(crate::support::Sandbox::new()
        .softib(&["up", "fabric", "--tables", "ours"])
        .current_dir(desk.path("")))
    .code(2);
    assert_has(&refusal.stderr, &["the tables need 4 VLs"]);
    let without_lanes: String =
        desk.read("ours").split_inclusive('\n').filter(|line| !line.starts_with("lid ")).collect();
    desk.write("bare", without_lanes);
    assert_eq!(kinds(&desk.run("softib check fabric --tables bare --json").code(1).json()), ["credit_loop"]);
}

#[test]
fn check_agrees_with_lftcheck_on_opensms_tables() {
    let Some(shared) = shared::folder() else { return };
    for (fabric, engine, has_loop) in [
        ("dgx-ndr-2025.txt", "minhop", true),
        ("psmn-x5-voltaire-qdr-ddr.txt", "updn", false),
        ("fat-tree:hosts=128,radix=8", "ftree", false),
        ("torus:dims=4x5,hosts-per-switch=3", "minhop", true),
    ] {
        let desk = Desk::new();
        match fabric.ends_with(".txt") {
            true => {
                // The judge takes all links to have one rate.
                let scan = std::fs::read_to_string(shared.join("fabrics/ibnetdiscover").join(fabric));
                desk.write("fabric", scan.unwrap().replace("4xDDR", "4xQDR"));
            }
            false => drop(desk.run(&format!("softib export {fabric} -o fabric")).success()),
        }
        opensm(&desk, &["-R", engine]);
        let judge = desk
            .script(&shared, "lftcheck.py fabric opensm-lfts.dump --ibsim --shifts 1 --trials 600")
            .json();
        let most_links = judge["hops"]
            .as_object()
            .unwrap()
            .keys()
            .map(|links| links.parse::<u64>().unwrap())
            .max()
            .unwrap();
        for files in ["fabric --tables opensm-lfts.dump", "opensm-subnet.lst --tables opensm.fdbs"] {
            let report = desk.run(&format!("softib check {files} --json")).json();
            let ours = &report["routes"];
            for key in ["unreachable_pairs", "credit_loop", "max_routes_per_link", "unused_links"] {
                assert_eq!(ours[key], judge[key], "{key} of {fabric}, from {files}");
            }
            assert_eq!(
                (ours["max_switch_hops"].as_u64(), kinds(&report).contains(&"credit_loop")),
                (Some(most_links - 1), has_loop)
            );
            assert!((number(&ours["ebb"]) - number(&judge["ebb"])).abs() < 0.01, "{fabric}: {ours}, {judge}");
        }
    }
}

#[test]
fn the_public_dumps_agree() {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    desk.link("f", &shared.join("fabrics"));
    let routes =
        |files: &str| desk.run(&format!("softib check {files} --json")).code(1).json()["routes"].clone();
    let expected = routes("f/ibnetdiscover/sx6036-fdr10-qdr.txt --tables f/tables/sx6036-opensm-lfts.dump");
    assert_eq!((&expected["unreachable_pairs"], &expected["max_routes_per_link"]), (&0.into(), &472.into()));
    assert_eq!(routes("f/other-forms/sx6036-iblinkinfo.txt --tables f/tables/sx6036-dump_fts.txt"), expected);
    assert_eq!(
        routes("f/other-forms/sx6036-opensm-subnet.lst --tables f/tables/sx6036-opensm.fdbs"),
        expected
    );
    assert_eq!(routes("f/ports/plafrim-qdr-ddr.txt --tables f/tables/plafrim")["unreachable_pairs"], 0);
}
