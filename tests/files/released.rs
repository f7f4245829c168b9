//! Every file that a released version wrote, through the commands that users would open it with.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use softib_route::{Dump, Silent, write_dump};

use crate::support::desk::Desk;
use crate::support::pair::Server;
use crate::support::printed::{assert_has, sorted};
use crate::support::{Fabric, shared, wait_until};

/// The files that each check opens.
type Check = (&'static [&'static str], fn(&Desk));

const CHECKS: [Check; 5] = [
    (&["fabric.json"], json_export),
    (&["torus.txt", "torus-sl.dump"], scan_and_tables),
    (&["job.traffic"], recording),
    (&["faults.scenario"], scenario),
    (
        &[
            "sweep.csv",
            "sweep/sweep.json",
            "sweep/point-1.json",
            "sweep/point-2.json",
            "sweep/point-3.json",
            "sweep/point-4.json",
        ],
        sweep,
    ),
];

#[test]
fn every_released_file_opens_whole() {
    let Some(shared) = shared::folder() else { return };
    let (released, desk) = (shared.join("released"), Desk::new());
    let known = sorted(CHECKS.iter().flat_map(|(names, _)| *names));
    let paths = Vec::from_iter(known.iter().map(|name| released.join(name)));
    assert_eq!(sorted(files_in(&released)), sorted(paths), "each file needs a check here");
    known.iter().for_each(|name| desk.write(name, fs::read(released.join(name)).unwrap()));
    CHECKS.iter().for_each(|(_, check)| check(&desk));
}

fn files_in(path: &Path) -> Vec<std::path::PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn parsed(desk: &Desk, name: &str) -> Value {
    serde_json::from_str(&desk.read(name)).unwrap()
}

/// A later version may write more, but must keep all that was there.
#[track_caller]
fn assert_kept(new: &Value, old: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| assert_kept(&new[key], value)),
        Value::Array(items) => {
            assert_eq!(new.as_array().map(Vec::len), Some(items.len()));
            items.iter().enumerate().for_each(|(index, item)| assert_kept(&new[index], item));
        }
        _ => assert_eq!(new, old),
    }
}

fn json_export(desk: &Desk) {
    let (new, old) =
        (desk.run("softib export fabric.json --format json").success().json(), parsed(desk, "fabric.json"));
    assert_kept(&new, &json!({ "nodes": old["nodes"], "links": old["links"] }));
}

fn scan_and_tables(desk: &Desk) {
    assert_eq!(desk.run("softib export torus.txt").success().stdout, desk.read("torus.txt"));
    let report = desk.run("softib check torus.txt --tables torus-sl.dump --json").success();
    assert_eq!(report.stderr, "");
    let routes = json!({ "engine": "file", "vls": 4, "unreachable_pairs": 0, "credit_loop": false, "max_routes_per_link": 15 });
    assert_kept(&report.json(), &json!({ "switches": 25, "links": 75, "routes": routes }));

    // No command writes given tables out again, so the library does, to show that each entry and SL was read.
    let topology = softib_topo::read(desk.read("torus.txt").as_bytes()).unwrap().topology;
    let (mut dump, text, mut written) = (Dump::of(&topology), desk.read("torus-sl.dump"), Vec::new());
    dump.read(text.as_bytes().into()).unwrap();
    let loaded = dump.join().unwrap();
    write_dump(&loaded.topology, &loaded.tables, &mut written, &Silent).unwrap();
    assert_eq!(String::from_utf8(written).unwrap(), text);
}

/// Each message has its ends and size, and starts when the last thing that it waits for and its delay are over.
fn recording(desk: &Desk) {
    desk.run("softib sim --traffic job.traffic --flows flows").success();
    let mut reader = csv::Reader::from_path(desk.path("flows")).unwrap();
    let flows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    let time = |name: &str, column: &str| -> f64 {
        flows.iter().find(|flow| flow["flow"] == name).unwrap()[column].parse().unwrap()
    };
    let text = desk.read("job.traffic");
    let lines = Vec::from_iter(text.lines().skip(2).map(|line| Vec::from_iter(line.split(' '))));
    assert_eq!((flows.len(), lines.len()), (21, 21));
    for (flow, words) in flows.iter().zip(lines) {
        assert_eq!(["flow", "from", "to", "bytes"].map(|column| flow[column].as_str()), words[..4]);
        let values =
            |key| words.iter().filter_map(move |word| word.strip_prefix(key)).flat_map(|it| it.split(','));
        let waits = values("after=").map(|name| time(name, "end_us"));
        let ready =
            waits.chain(values("after-start=").map(|name| time(name, "start_us"))).fold(0.0, f64::max);
        let delay: f64 = values("delay=").map(|delay| delay.parse::<f64>().unwrap()).sum();
        assert!((time(words[0], "start_us") - ready - delay).abs() < 1e-4, "{words:?}");
    }
}

fn scenario(desk: &Desk) {
    let fabric = Fabric::up(&[]);
    fabric.ask(&format!("scenario --background {}", desk.path("faults.scenario").display()));
    // The file's seed chooses this cable.
    let loss = "leaf2 port 8 to spine2 port 4: loses 1% of packets\n";
    assert_eq!(fabric.ask("faults"), format!("{loss}2 steps still to come\n"));

    // 24 MB, within a leaf that neither fault touches.
    let pingpong = ["ibv_rc_pingpong", "-s", "1000000", "-n", "12"];
    Server::start(&mut fabric.on("node15", &pingpong)).serve(&mut fabric.on("node16", &pingpong));
    wait_until("the scenario ends", || fabric.ask("faults") == loss);
    assert_has(&fabric.log(), &["leaf1 port 5 to spine1 port 1 is pulled"]);
}

fn sweep(desk: &Desk) {
    assert_eq!(desk.run("softib merge sweep").success().stdout, desk.read("sweep.csv"));
    let points = Vec::from_iter((1..=4).map(|point| parsed(desk, &format!("sweep/point-{point}.json"))));
    assert_kept(&desk.run("softib merge sweep --json").success().json(), &json!({ "runs": points }));
}
