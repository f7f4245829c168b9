//! rdma-core's own test suite, as Debian's `python3-pyverbs` ships it.
//!
//! The suite skips whatever a device refuses, so a test that is skipped fails here unless [`SKIPS`]
//! has a reason for it.

use std::collections::BTreeMap;
use std::fs;

use crate::support::{Fabric, Output, command, run, shared};
use tempfile::TempDir;

const SUITE: &str = "/usr/share/doc/rdma-core/tests";
/// The one that sees Debian's modules.
pub const PYTHON: &str = "/usr/bin/python3";
const VENDORS: [&str; 3] = ["mlx5", "efa", "cuda"];

/// Parts of the names of tests that may be skipped. `docs/verbs.md` gives the reasons.
const SKIPS: &[&str] = &[
    // Raw Ethernet.
    "test_create_raw_qp_no_attr",
    "test_create_raw_qp_with_attr",
    "test_create_raw_qp_ex_no_attr",
    "test_create_raw_qp_ex_with_attr",
    "test_query_raw_qp",
    "test_flow.",
    "test_rss_traffic.",
    // Features that the device lacks.
    "_xrc_",
    "DMTest.",
    "DeviceMemory",
    "test_tag_matching.",
    "test_parent_domain.",
    "test_shared_pd.",
    // These depend on the machine.
    "DmaBuf",
    "_huge_",
];

/// What differs between the link layers.
pub struct Port {
    pub link_layer: &'static str,
    /// Beyond [`SKIPS`].
    pub skips: &'static [&'static str],
    /// How many tests of rdma-core 44 pass on any machine.
    pub least_passes: usize,
}

const INFINIBAND: Port = Port { link_layer: "infiniband", skips: &["_roce"], least_passes: 114 };
const ROCE: Port = Port { link_layer: "ethernet", skips: &[], least_passes: 115 };

/// Each test's full name, and how it ended.
type Results = BTreeMap<String, String>;

#[test]
fn the_suite_passes_in_one_process() {
    run_in_one_process(&INFINIBAND);
}

#[test]
fn the_suite_passes_on_roce() {
    run_in_one_process(&ROCE);
}

fn run_in_one_process(port: &Port) {
    let suite = Suite::unpack();
    let output = suite.run(port, &suite.words("hca0"));
    judge(port, &parse_report(&output.stderr), &output);
}

/// With the list of tests that Soft-RoCE passes, and a runner that forks for each.
#[test]
fn the_suite_passes_with_a_process_for_each_test() {
    let Some(shared) = shared::folder() else { return };
    let (tools, suite) = (shared.join("tools"), Suite::unpack());
    let table = suite.folder.path().join("results.tsv");
    let paths = [&tools.join("pyverbs-tsv.py"), suite.folder.path(), &table];
    let mut words = paths.map(|path| path.to_str().unwrap().to_owned()).to_vec();
    words.extend([format!("^tests.(?!test_({}))", VENDORS.join("|")), "--dev".into(), "hca0".into()]);
    let output = suite.run(&INFINIBAND, &words);

    let table = fs::read_to_string(table).unwrap();
    let rows = table.lines().skip(1).filter_map(|row| row.split_once('\t'));
    let results: Results = rows.map(|(name, rest)| (name.to_owned(), rest.to_owned())).collect();
    judge(&INFINIBAND, &results, &output);
    for name in fs::read_to_string(tools.join("pyverbs-required.txt")).unwrap().split_whitespace() {
        assert!(results[name].starts_with("pass"), "{name}: {}", results[name]);
    }
}

pub struct Suite {
    pub folder: TempDir,
}

impl Suite {
    pub fn unpack() -> Self {
        assert!(fs::exists(SUITE).unwrap(), "{SUITE} is missing; `make test` fetches what the tests need");
        let folder = TempDir::new().unwrap();
        run(command("cp").args(["-rL", SUITE]).arg(folder.path())).success();
        run(command("gzip").arg("-drq").arg(folder.path()));
        Self { folder }
    }

    /// Python's arguments for running it in one process.
    pub fn words(&self, device: &str) -> Vec<String> {
        let runner = self.folder.path().join("tests/run_tests.py");
        [runner.to_str().unwrap(), "-v", "--dev", device]
            .map(String::from)
            .into_iter()
            .chain(self.modules())
            .collect()
    }

    /// Those that are not tied to a vendor.
    fn modules(&self) -> Vec<String> {
        let files = fs::read_dir(self.folder.path().join("tests")).unwrap();
        let names = files.filter_map(|file| {
            let name = file.unwrap().file_name().into_string().ok()?;
            let topic = name.strip_prefix("test_")?.strip_suffix(".py")?;
            VENDORS.iter().all(|vendor| !topic.starts_with(vendor)).then(|| format!("tests.test_{topic}"))
        });
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    /// Runs Python on a host, and checks that the suite's traffic went through its port.
    fn run(&self, port: &Port, words: &[String]) -> Output {
        let fabric = Fabric::up(&["--link-layer", port.link_layer]);
        let mut command = fabric.on("node1", &[PYTHON]);
        let output = run(command.args(words).current_dir(self.folder.path())).success();
        check_traffic(&fabric, &output);
        let log = fabric.log();
        assert!(log.contains("joined multicast group") && !log.contains("ADDR_ERROR"), "{log}");
        output
    }
}

#[track_caller]
pub fn check_traffic(fabric: &Fabric, output: &Output) {
    let port = fabric.port("node1 hca0", 1);
    assert!(port.xmit_bytes.min(port.rcv_bytes) > 1 << 20, "{port:?}");
    // The rdma_cm tests play in child processes, and take a child's crash for a pass.
    assert!(!output.stdout.contains("Player "), "{output}");
}

/// Reads what `unittest -v` prints: `NAME (tests.MODULE.CLASS...)`, perhaps a line about the test, and
/// then `... ok`.
pub fn parse_report(report: &str) -> Results {
    let (mut results, mut name) = (Results::new(), String::new());
    for line in report.lines() {
        if let Some((method, rest)) = line.split_once(" (tests.") {
            let class: Vec<_> = rest.split(['.', ')']).take(2).collect();
            name = format!("tests.{}.{method}", class.join("."));
            results.insert(name.clone(), "no result".to_owned());
        }
        match line.rsplit_once(" ... ").map_or(line, |(_, result)| result) {
            "ok" => results.insert(name.clone(), "pass".to_owned()),
            result if result.starts_with("skipped ") => results.insert(name.clone(), result.to_owned()),
            _ => None,
        };
    }
    results
}

#[track_caller]
pub fn judge(port: &Port, results: &Results, output: &Output) {
    let is_excused = |name: &str, result: &str| {
        result.starts_with("skip") && SKIPS.iter().chain(port.skips).any(|part| name.contains(part))
    };
    let (passes, others): (Vec<_>, Vec<_>) =
        results.iter().partition(|(_, result)| result.starts_with("pass"));
    let faults: Vec<_> = others.into_iter().filter(|(name, result)| !is_excused(name, result)).collect();
    assert!(faults.is_empty(), "{faults:#?}\n{output}");
    assert!(passes.len() >= port.least_passes, "only {} tests passed: {output}", passes.len());
}
