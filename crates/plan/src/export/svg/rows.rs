//! A fabric by tier, with hosts at the bottom.

use softib_topo::{End, NodeId};

use super::canvas::{Canvas, Point, shortened, width_of};
use super::{Bundle, Fabric, groups};
use crate::{count, tier_name};

/// Up to this many adapters are each drawn and named. More are counted under their switches.
const MOST_NAMED: usize = 96;
const HOST_WIDTH: f64 = 16.0;
/// The side of a switch within a group, with its gap.
const CELL: f64 = 10.0;
const GAP: f64 = 10.0;
const LINE: f64 = 14.0;
const TIER_LABELS: f64 = 56.0;
/// A row of more boxes than this has its names written vertically, to stay narrow.
const MOST_LEVEL_NAMES: usize = 12;

/// A switch or a group of them.
struct Unit {
    switches: Vec<NodeId>,
    row: usize,
    name: String,
    size: Point,
    /// The middle of the box's top edge.
    middle: Point,
    /// The hosts' ports that are cabled to these switches, in order of switch port.
    adapters: Vec<End>,
}

pub(super) fn draw(fabric: &Fabric, canvas: &mut Canvas) {
    let rows = groups::by_tier(fabric);
    let are_hosts_named = fabric.devices.iter().flatten().count() <= MOST_NAMED
        && rows.iter().flatten().all(|it| it.len() == 1);
    let is_upright: Vec<_> = rows.iter().map(|row| row.len() > MOST_LEVEL_NAMES).collect();
    let units =
        rows.into_iter().enumerate().flat_map(|(row, groups)| groups.into_iter().map(move |it| (row, it)));
    let mut units: Vec<_> =
        units.map(|(row, switches)| Unit::new(fabric, switches, row, is_upright[row])).collect();
    let mut unit_of = vec![None; fabric.topology.nodes().len()];
    units
        .iter()
        .enumerate()
        .for_each(|(index, unit)| unit.switches.iter().for_each(|it| unit_of[it.index()] = Some(index)));
    let bundles = fabric.bundles(|node| unit_of[node.index()]);

    let room = |unit: &Unit| match (unit.row, are_hosts_named) {
        (0, true) => unit.size.0.max(HOST_WIDTH * unit.adapters.len() as f64) + GAP,
        _ => unit.size.0.max(width_of("000")) + GAP,
    };
    let row_width = |row| units.iter().filter(|unit| unit.row == row).map(room).sum::<f64>();
    let widths: Vec<_> = (0..is_upright.len()).map(row_width).collect();
    let width = widths.iter().copied().fold(300.0, f64::max);
    let spacing = (width / 7.0).clamp(70.0, 260.0);

    // Each row is ordered by where its cables from the row below come from.
    for (row, taken) in widths.iter().enumerate() {
        let mut pulls = vec![(0.0, 0.0); units.len()];
        for (&(low, high), bundle) in
            bundles.iter().filter(|((low, high), _)| units[*low].row < row && units[*high].row == row)
        {
            pulls[high] = (
                pulls[high].0 + units[low].middle.0 * bundle.cables() as f64,
                pulls[high].1 + bundle.cables() as f64,
            );
        }
        let mut order: Vec<_> = (0..units.len()).filter(|&index| units[index].row == row).collect();
        // Boxes whose cables come from about the same place stay in order of name.
        let pitch = width / order.len() as f64;
        order.sort_by_key(|&index| {
            if pulls[index].1 > 0.0 {
                ((pulls[index].0 / pulls[index].1 - width / 2.0) / pitch * 2.0).round() as i64
            } else {
                0
            }
        });
        let (mut x, slack) = (0.0, (width - taken) / order.len() as f64);
        for index in order {
            let room = room(&units[index]) + slack;
            units[index].middle.0 = x + room / 2.0;
            x += room;
        }
    }
    let has_arches =
        bundles.keys().any(|&(a, b)| units[a].row == units[b].row && units[a].row + 1 == is_upright.len());
    let has_routers = fabric.topology.routers().len() != 0;
    let mut y = if has_arches || has_routers { spacing } else { 0.0 };
    for row in (0..is_upright.len()).rev() {
        let height = units.iter().filter(|unit| unit.row == row).map(|unit| unit.size.1).fold(0.0, f64::max);
        for unit in units.iter_mut().filter(|unit| unit.row == row) {
            (unit.middle, unit.size.1) = ((unit.middle.0 + TIER_LABELS, y), height);
        }
        canvas.text((0.0, y + height / 2.0), "start", 0.0, "dim", &tier_name(row));
        y += height + if row > 0 { spacing } else { 30.0 };
    }

    for (&(low, high), bundle) in &bundles {
        let (low, high) = (&units[low], &units[high]);
        let arch = (
            (low.middle.0 + high.middle.0) / 2.0,
            low.middle.1 - 20.0 - 1.7 * spacing * (low.middle.0 - high.middle.0).abs() / width,
        );
        let (to, bend) = if low.row == high.row { (high.middle, Some(arch)) } else { (high.bottom(), None) };
        canvas.line(
            [low.middle, to],
            bend,
            bundle,
            bundles.len(),
            &bundle.describe(&low.title(fabric), &high.title(fabric)),
        );
    }
    draw_routers(fabric, canvas, width, |switch| Some(&units[unit_of[switch.index()]?]));
    let mut below = 0.0f64;
    for unit in &units {
        unit.draw(fabric, canvas, is_upright[unit.row]);
        below = below.max(match (unit.row, are_hosts_named) {
            (0, true) => unit.name_hosts(fabric, canvas, y),
            (0, false) => unit.count_hosts(fabric, canvas, y),
            _ => unit.note_hosts(fabric, canvas),
        });
    }
    canvas.text((0.0, y + 9.0), "start", 0.0, "dim", if are_hosts_named { "hosts" } else { "ports" });
    canvas.size = (width + TIER_LABELS, y + below.max(20.0));
    draw_strays(fabric, canvas);
}

/// Draws the routers in a row above the switches.
fn draw_routers<'a>(
    fabric: &Fabric,
    canvas: &mut Canvas,
    width: f64,
    unit_of: impl Fn(NodeId) -> Option<&'a Unit>,
) {
    let (routers, height) = (fabric.topology.routers(), LINE + 12.0);
    let pitch = width / routers.len() as f64;
    for (index, router) in routers.enumerate() {
        let (x, name) =
            (TIER_LABELS + pitch * (index as f64 + 0.5), shortened(&fabric.names.short(router), 20));
        for (port, link) in fabric.topology.node(router).links() {
            let (Some(unit), mut bundle) = (unit_of(link.peer.node), Bundle::default()) else { continue };
            fabric.add_cable(End { node: router, port }, &mut bundle);
            let tooltip = bundle.describe(&unit.title(fabric), fabric.names.node(router));
            canvas.line([unit.middle, (x, height)], None, &bundle, 1, &tooltip);
        }
        let size = ((width_of(&name) + 12.0).min(0.9 * pitch), height);
        canvas.rectangle((x - size.0 / 2.0, 0.0), size, "switch", &fabric.tooltip(router));
        if size.0 > width_of(&name) {
            canvas.text((x, height / 2.0), "middle", 0.0, "", &name);
        }
        if index == 0 {
            canvas.text((0.0, height / 2.0), "start", 0.0, "dim", "routers");
        }
    }
}

/// Lists the adapters that are on no switch, below the picture.
fn draw_strays(fabric: &Fabric, canvas: &mut Canvas) {
    let topology = fabric.topology;
    let strays: Vec<_> = topology
        .nodes()
        .map(|(id, _)| id)
        .filter(|&id| !topology.is_switch(id) && topology.trunks(id).next().is_none())
        .collect();
    for id in strays.iter().take(MOST_NAMED) {
        let peers: Vec<_> =
            topology.node(*id).links().map(|(_, link)| fabric.names.node(link.peer.node)).collect();
        let cabled =
            if peers.is_empty() { "no cable".to_owned() } else { format!("cabled to {}", peers.join(", ")) };
        let text = shortened(&format!("{}: {cabled}", fabric.names.node(*id)), 120);
        canvas.text((TIER_LABELS, canvas.size.1 + LINE), "start", 0.0, "", &text);
        canvas.size = (canvas.size.0.max(TIER_LABELS + width_of(&text)), canvas.size.1 + LINE + 4.0);
    }
}

impl Unit {
    fn new(fabric: &Fabric, switches: Vec<NodeId>, row: usize, is_upright: bool) -> Self {
        let links = switches.iter().flat_map(|&switch| fabric.topology.node(switch).links());
        let adapters = links
            .map(|(_, link)| link.peer)
            .filter(|end| fabric.devices[end.node.index()].is_some())
            .collect();
        let short = |switch: NodeId| shortened(&fabric.names.short(switch), 20);
        let name = match switches[..] {
            [first, .., last] => format!("{} – {}", short(first), short(last)),
            _ => short(switches[0]),
        };
        let (columns, lines) = grid(switches.len(), is_upright);
        let cells =
            if switches.len() > 1 { (CELL * columns as f64, CELL * lines as f64) } else { (0.0, 0.0) };
        let size = match is_upright {
            true => (cells.0 + LINE + 8.0, cells.1.max(width_of(&name)) + 8.0),
            false => (cells.0.max(width_of(&name)) + 12.0, cells.1 + LINE + 12.0),
        };
        Self { switches, row, name, size, middle: (0.0, 0.0), adapters }
    }

    fn bottom(&self) -> Point {
        (self.middle.0, self.middle.1 + self.size.1)
    }

    fn title(&self, fabric: &Fabric) -> String {
        match self.switches[..] {
            [only] => fabric.names.node(only).to_owned(),
            _ => format!("{} ({})", self.name, count(self.switches.len(), "switch")),
        }
    }

    fn draw(&self, fabric: &Fabric, canvas: &mut Canvas, is_upright: bool) {
        let ((x, y), (width, height), is_group) = (self.middle, self.size, self.switches.len() > 1);
        let (left, tooltip) =
            (x - width / 2.0, if is_group { self.title(fabric) } else { fabric.tooltip(self.switches[0]) });
        canvas.rectangle((left, y), self.size, if is_group { "group" } else { "switch" }, &tooltip);
        let (columns, lines) = grid(self.switches.len(), is_upright);
        let corner = if is_upright {
            canvas.text((left + 4.0 + LINE / 2.0, y + height / 2.0), "middle", -90.0, "", &self.name);
            (left + LINE + 6.0, y + (height - CELL * lines as f64) / 2.0)
        } else {
            canvas.text(
                (x, y + if is_group { 4.0 + LINE / 2.0 } else { height / 2.0 }),
                "middle",
                0.0,
                "",
                &self.name,
            );
            (x - CELL * columns as f64 / 2.0, y + LINE + 8.0)
        };
        for (index, &switch) in self.switches.iter().enumerate().filter(|_| is_group) {
            let at = (corner.0 + CELL * (index % columns) as f64, corner.1 + CELL * (index / columns) as f64);
            canvas.rectangle(at, (CELL - 3.0, CELL - 3.0), "switch", &fabric.tooltip(switch));
        }
    }

    /// Draws and names each host below the box. This and `count_hosts` return the height that they used.
    fn name_hosts(&self, fabric: &Fabric, canvas: &mut Canvas, y: f64) -> f64 {
        let mut longest = 0.0f64;
        for (index, &End { node: adapter, port }) in self.adapters.iter().enumerate() {
            let x = self.middle.0 + HOST_WIDTH * (index as f64 - (self.adapters.len() - 1) as f64 / 2.0);
            let (name, mut bundle) = (
                shortened(fabric.devices[adapter.index()].as_deref().unwrap_or_default(), 24),
                Bundle::default(),
            );
            fabric.add_cable(End { node: adapter, port }, &mut bundle);
            canvas.line(
                [self.bottom(), (x, y)],
                None,
                &bundle,
                1,
                &bundle.describe(&self.title(fabric), fabric.names.node(adapter)),
            );
            canvas.rectangle((x - 5.0, y), (10.0, 10.0), "hosts", &fabric.tooltip(adapter));
            canvas.text((x, y + 16.0), "end", -90.0, "", &name);
            longest = longest.max(width_of(&name));
        }
        16.0 + longest
    }

    fn count_hosts(&self, fabric: &Fabric, canvas: &mut Canvas, y: f64) -> f64 {
        if !self.adapters.is_empty() {
            let (mut bundle, text) = (Bundle::default(), self.adapters.len().to_string());
            self.adapters.iter().for_each(|&end| fabric.add_cable(end, &mut bundle));
            let width = width_of(&text).max(LINE) + 8.0;
            canvas.line(
                [self.bottom(), (self.middle.0, y)],
                None,
                &bundle,
                1,
                &bundle.describe(&self.title(fabric), "hosts"),
            );
            canvas.rectangle(
                (self.middle.0 - width / 2.0, y),
                (width, 18.0),
                "hosts",
                &self.host_list(fabric),
            );
            canvas.text((self.middle.0, y + 9.0), "middle", 0.0, "", &text);
        }
        18.0
    }

    /// Draws the number of hosts on a spine as a badge at its corner.
    fn note_hosts(&self, fabric: &Fabric, canvas: &mut Canvas) -> f64 {
        if !self.adapters.is_empty() {
            let (text, x) = (format!("+{}", self.adapters.len()), self.middle.0 + self.size.0 / 2.0);
            let width = width_of(&text) + 6.0;
            canvas.rectangle(
                (x - width / 2.0, self.middle.1 - 12.0),
                (width, 16.0),
                "hosts",
                &self.host_list(fabric),
            );
            canvas.text((x, self.middle.1 - 4.0), "middle", 0.0, "", &text);
        }
        0.0
    }

    fn host_list(&self, fabric: &Fabric) -> String {
        let names: Vec<_> =
            self.adapters.iter().filter_map(|end| fabric.devices[end.node.index()].as_deref()).collect();
        format!("{}\n{}", count(names.len(), "host port"), names.join(", "))
    }
}

/// The columns and lines of a group's switches.
fn grid(switches: usize, is_upright: bool) -> (usize, usize) {
    let short = switches.div_ceil(18).min(switches.isqrt()).max(1);
    let long = switches.div_ceil(short);
    if is_upright { (short, long) } else { (long, short) }
}
