//! What the commands print, and their exit statuses.

use serde_json::json;

use crate::support::desk::{Desk, kinds, number};
use crate::support::printed::assert_has;
use crate::support::shared;

#[test]
fn check_has_its_keys() {
    let mut report = Desk::new().run("softib check fat-tree:hosts=16,radix=8 --json").success().json();
    assert!((0.85..0.95).contains(&number(&report["routes"]["ebb"].take())));
    let routes = json!({
        "engine": "ftree", "vls": 1, "unreachable_pairs": 0, "credit_loop": false, "max_switch_hops": 3,
        "mean_switch_hops": 2.6, "max_routes_per_link": 12, "unused_links": 0, "ebb": null,
    });
    let expected = json!({ "switches": 6, "adapters": 16, "hosts": 16, "links": 32, "rates": { "4xEDR": 32 }, "oversubscription": 1.0, "findings": [], "routes": routes });
    assert_eq!(report, expected);
}

#[test]
fn findings_are_grouped_and_ranked() {
    let desk = Desk::new();
    let line = "softib check fat-tree:hosts=648 --without leaf1:19,leaf2:19,leaf3:20 --without leaf4:19,leaf5:19,leaf6:21,node1";
    let text = desk.run(line).code(1).stdout;
    let headings: Vec<_> =
        text.lines().filter(|line| line.ends_with(')') && !line.starts_with(' ')).collect();
    assert_eq!(headings, ["error: lost pairs (1)", "error: unreachable (2)", "warning: uneven uplinks (6)"]);
    assert_has(&text, &["and 1 more, which --all shows", "and 1,294 are lost", " before ", " after\n"]);
    assert_has(&desk.run(&format!("{line} --all")).code(1).stdout, &["leaf6 has 17 uplinks"]);
    let first = &desk.run(&format!("{line} --json")).code(1).json()["findings"][3];
    assert_eq!(first["places"], json!([{ "node": "leaf1", "guid": "0x0002c90100010000", "port": null }]));
    assert_has(
        &desk.run("softib check --without leaf9").code(2).stderr,
        &["no host, switch or adapter is named `leaf9`"],
    );
}

#[test]
fn against_reports_cabling_routes_and_bandwidth() {
    let desk = Desk::new();
    let plan = desk.run("softib export").success().stdout;
    let is_pulled = |line: &&str| {
        line.starts_with("[5]\t\"S-0002c90200010000\"[1]")
            || line.starts_with("[1]\t\"S-0002c90100010000\"[5]")
    };
    desk.write("scan", plan.split_inclusive('\n').filter(|line| !is_pulled(line)).collect::<String>());
    let report = desk.run("softib check scan --against fat-tree:hosts=16,radix=8 --json").code(1).json();
    assert_eq!(kinds(&report), ["missing_cable", "uneven_uplinks"]);
    let comparison = &report["comparison"];
    assert_eq!((&comparison["moved_routes"], &comparison["lost_pairs"]), (&24.into(), &0.into()));
    assert!(number(&comparison["ebb_change"]) < 0.0);
}

#[test]
fn each_design_is_a_recipe_with_the_figures_that_check_gives() {
    let desk = Desk::new();
    let report = desk
        .run("softib design --hosts 96 --rate ddr --slot gen1x8 --switch-price 1000 --cable-price 10 --json")
        .success()
        .json();
    let designs = report["designs"].as_array().unwrap();
    let recipes: Vec<_> = designs.iter().map(|design| design["recipe"].as_str().unwrap()).collect();
    for name in ["fat-tree", "fastree", "dragonfly+", "slim-fly", "torus", "hypercube", "hyperx"] {
        assert!(recipes.iter().any(|recipe| recipe.starts_with(name)), "no {name} in {recipes:?}");
    }
    assert!(designs.is_sorted_by_key(|design| number(&design["cost"])));
    for (design, recipe) in designs.iter().zip(recipes) {
        let checked = desk.run(&format!("softib check {recipe} --json")).json();
        let routes = &checked["routes"];
        assert_eq!(
            [&design["switches"], &design["cables"], &design["max_switch_hops"], &design["ebb"], &96.into()],
            [
                &checked["switches"],
                &checked["links"],
                &routes["max_switch_hops"],
                &routes["ebb"],
                &checked["hosts"]
            ]
        );
        assert_eq!(
            number(&design["cost"]),
            1000.0 * number(&design["switches"]) + 10.0 * number(&design["cables"])
        );
        assert!(number(&design["adapter_gbps"]) <= 12.41, "{design}");
    }
    assert_has(
        &desk.run("softib design --hosts 40 --rails 8 --rate ndr").success().stdout,
        &["rail-optimised:hosts=40", "EBB"],
    );
    assert_has(&desk.run("softib design --hosts 49000 --radix 4").code(2).stderr, &["no topology fits"]);
}

#[test]
fn pcie_names_the_bottleneck_and_its_cure() {
    let desk = Desk::new();
    for (options, status, expected) in [
        ("--link hdr --slot gen3x16", 1, json!([198.64, 103.95, "slot", "gen4x16"])),
        ("--link 2xHDR --slot gen3x16", 0, json!([99.32, 103.95, "link", null])),
        ("--link edr --slot gen3x16 --max-payload 128", 1, json!([99.32, 94.06, "slot", "gen4x16"])),
        ("--link ndr", 0, json!([397.28, null, "unknown", "gen5x16"])),
    ] {
        let adapter = &desk.run(&format!("softib pcie {options} --json")).code(status).json()["adapters"][0];
        assert_eq!(
            json!(["link_gbps", "slot_gbps", "bottleneck", "cure"].map(|key| &adapter[key])),
            expected,
            "{options}"
        );
    }
    assert_has(
        &desk.run("softib pcie --slot gen3x8").success().stdout,
        &["SDR", "XDR", "gen1", "gen6", "feeds up to 4xFDR10"],
    );

    let Some(shared) = shared::folder() else { return };
    desk.link("lspci", &shared.join("fabrics/lspci"));
    for (file, status, expected) in [
        ("downgraded-with-virtual-function", 1, json!([["gen3x16", "slot", true]])),
        ("connectx3pro-and-root-port", 1, json!([["gen3x8", "slot", false]])),
        ("not-root", 0, json!([[null, "unknown", false]])),
    ] {
        let report = desk.run(&format!("softib pcie --lspci lspci/{file}.txt --json")).code(status).json();
        let adapters = report["adapters"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| ["slot", "bottleneck", "trained_down"].map(|key| &it[key]));
        assert_eq!(json!(Vec::from_iter(adapters)), expected, "{file}");
    }
}
