//! Fabrics with planted faults.

use softib_plan::{Finding, Report, Routed, Severity};
use softib_route::{Engine, Router, Silent};
use softib_topo::{DEFAULT_RECIPE, End, Names, NodeId, Target, Topology};
use softib_wire::Rate;

pub const AUTO: Router = Router { engine: Engine::Auto, vls: 1, progress: &Silent };

pub fn build(recipe: &str) -> Topology {
    softib_topo::build(if recipe.is_empty() { DEFAULT_RECIPE } else { recipe }).unwrap()
}

pub fn routed(topology: &Topology) -> Routed {
    Routed::by(AUTO, topology).unwrap()
}

pub fn report(topology: &Topology) -> Report {
    Report::new(topology, &[], &routed(topology), AUTO)
}

/// `NODE:PORT`.
pub fn end(topology: &Topology, name: &str) -> End {
    let Target::Port(end) = Names::of(topology).find(name).unwrap() else { panic!("{name} is no port") };
    end
}

pub fn node(topology: &Topology, name: &str) -> NodeId {
    end(topology, &format!("{name}:1")).node
}

/// Pulls the cables on these ports, and then lays these, each `(END, END, RATE)`.
pub fn recabled(recipe: &str, pulled: &[&str], laid: &[(&str, &str, &str)]) -> Topology {
    let mut topology = build(recipe);
    pulled.iter().for_each(|name| _ = topology.disconnect(end(&topology, name)).expect(name));
    for (a, b, rate) in laid {
        topology.connect(end(&topology, a), end(&topology, b), Rate::from_name(rate).unwrap()).unwrap();
    }
    topology
}

/// The fabric with each text in its ibnetdiscover form replaced.
pub fn edited(topology: &Topology, edits: &[(&str, &str)]) -> softib_topo::Reading {
    let mut text = Vec::new();
    softib_topo::write_scan(topology, &mut text).unwrap();
    let text = edits.iter().fold(String::from_utf8(text).unwrap(), |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    });
    softib_topo::read(text.as_bytes()).unwrap()
}

pub fn lines(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(|it| format!("{} {}: {}", it.severity, it.kind, it.message)).collect()
}

pub fn faults(report: &Report) -> Vec<String> {
    lines(&Vec::from_iter(report.findings.iter().filter(|it| it.severity != Severity::Note).cloned()))
}
