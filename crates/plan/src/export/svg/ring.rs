//! A fabric of one tier: its switches on a circle, with their cables as chords.

use std::f64::consts::TAU;

use softib_topo::natural_order;

use super::Fabric;
use super::canvas::{Canvas, shortened, width_of};
use crate::count;

/// The distance between switches along the circle.
const PITCH: f64 = 15.0;
const LEAST_RADIUS: f64 = 160.0;

pub(super) fn draw(fabric: &Fabric, canvas: &mut Canvas) {
    let mut switches: Vec<_> = fabric.topology.switches().collect();
    switches.sort_by(|&a, &b| natural_order(fabric.names.node(a), fabric.names.node(b)));
    let label = |&switch: &_| {
        format!(
            "{}: {}",
            shortened(&fabric.names.short(switch), 20),
            count(fabric.tiers.hosts(switch), "host")
        )
    };
    let labels: Vec<_> = switches.iter().map(label).collect();
    let radius = (PITCH * switches.len() as f64 / TAU).max(LEAST_RADIUS);
    let centre = radius + 14.0 + labels.iter().map(|label| width_of(label)).fold(0.0, f64::max);
    let angle = |index: usize| TAU * index as f64 / switches.len() as f64 - TAU / 4.0;
    let point = |index: usize, radius: f64| {
        (centre + radius * angle(index).cos(), centre + radius * angle(index).sin())
    };

    let mut index_of = vec![None; fabric.topology.nodes().len()];
    switches.iter().enumerate().for_each(|(index, switch)| index_of[switch.index()] = Some(index));
    let bundles = fabric.bundles(|node| index_of[node.index()]);
    for (&(a, b), bundle) in &bundles {
        let ends = [a, b].map(|index| point(index, radius));
        // Bent towards the centre, so that cables between neighbours do not hide along the rim.
        let bend = |a: f64, b: f64| centre + 0.7 * ((a + b) / 2.0 - centre);
        let tooltip = bundle.describe(fabric.names.node(switches[a]), fabric.names.node(switches[b]));
        canvas.line(
            ends,
            Some((bend(ends[0].0, ends[1].0), bend(ends[0].1, ends[1].1))),
            bundle,
            bundles.len(),
            &tooltip,
        );
    }
    for (index, (&switch, label)) in switches.iter().zip(&labels).enumerate() {
        let ((x, y), degrees) = (point(index, radius), angle(index).to_degrees());
        canvas.rectangle((x - 5.0, y - 5.0), (10.0, 10.0), "switch", &fabric.tooltip(switch));
        let (anchor, degrees) = if degrees > 90.0 { ("end", degrees - 180.0) } else { ("start", degrees) };
        canvas.text(point(index, radius + 12.0), anchor, degrees, "", label);
    }
    canvas.size = (2.0 * centre, 2.0 * centre);
}
