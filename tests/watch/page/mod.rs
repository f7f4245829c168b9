//! The page, judged by its text and by the pixels of its picture. A browser and a fabric take seconds to start, so
//! each test takes one of each through several cases.

mod clusters;
mod faults;

use serde_json::Value;

use crate::support::{Fabric, wait_until};
use crate::watch::browser::Browser;

const RED: &str = "r > 200 && g < 60 && b < 60";
const BLUE: &str = "b > 150 && b > r + 90 && r < 100";
const VIOLET: &str = "r > 120 && b > r + 10 && r > g + 25";

impl Browser {
    /// Evaluates an expression that can use `picture`, `fabric`, and `node(name)` for a node's position.
    fn in_picture(&mut self, expression: &str) -> Value {
        self.evaluate(&format!(
            "import('./main.js').then(({{ picture }}) => {{
                const {{ fabric }} = picture.scene;
                const node = (name) => fabric.nodes.findIndex((it) => it.name === name);
                return {expression};
            }})"
        ))
    }

    /// The point of the picture that is three tenths of the way along the first stretch of the cable at a port.
    fn on_cable(&mut self, (name, port): (&str, u8)) -> Value {
        self.in_picture(&format!(
            "[picture.lines[fabric.links[node({name:?})].find((link) => link.port === {port}).cable]]
                .map((line) => line.length > 4 ? [line[4], line[4]] : line)
                .flatMap(([from, to]) => ['x', 'y'].map((axis) => 0.7 * from[axis] + 0.3 * to[axis]))"
        ))
    }

    fn on_node(&mut self, name: &str) -> Value {
        self.in_picture(&format!(
            "[picture.layout.places.get(node({name:?}))].flatMap(({{ x, y }}) => [x, y])"
        ))
    }

    /// Where a point of the picture is in the window.
    fn in_window(&mut self, point: &Value) -> Value {
        self.in_picture(&format!("[{}, {} + picture.canvas.getBoundingClientRect().top]", point[0], point[1]))
    }

    /// Whether a colour is within `reach` pixels of a point of the picture.
    #[track_caller]
    fn has_colour(&mut self, point: &Value, reach: u32, colour: &str) -> bool {
        let ([x, y], side) = ([&point[0], &point[1]], 2 * reach + 1);
        let found = self.in_picture(&format!(
            "picture.canvas.getContext('2d').getImageData({x} - {reach}, {y} - {reach}, {side}, {side}).data
                .some((r, at, all) => at % 4 === 0 && (([, g, b, alpha]) => alpha > 200 && {colour})(all.slice(at, at + 4)))"
        ));
        found.as_bool().expect("the picture has that point")
    }

    #[track_caller]
    fn shows(&mut self, port: (&str, u8), colour: &str) -> bool {
        let point = self.on_cable(port);
        self.has_colour(&point, 6, colour)
    }

    /// The names that are written in the picture.
    fn names(&mut self) -> Vec<String> {
        let names = self.in_picture("[...picture.labels.values()].map((label) => label.text)");
        serde_json::from_value(names).unwrap_or_default()
    }

    /// Waits until these nodes are all in view with their names.
    #[track_caller]
    fn wait_for_names(&mut self, nodes: &[&str]) {
        let are_named = format!("{nodes:?}.every((name) => picture.labels.has(node(name)))");
        wait_until(&format!("{nodes:?} are named"), || self.in_picture(&are_named) == true);
    }

    /// Marks a route, and waits until it is the one that `softib path` gives. Returns its nodes.
    #[track_caller]
    fn mark_route(&mut self, fabric: &Fabric, [from, to]: [&str; 2]) -> Vec<String> {
        self.enter("from", from);
        self.enter("to", to);
        let path = fabric.attempt(&format!("path {from} {to} --json")).success().json();
        let name = |node: &Value| node["name"].as_str().unwrap().to_owned();
        let hops = path["hops"].as_array().unwrap().iter().map(|hop| (hop, &hop["out_port"]));
        let exits = Vec::from_iter([(&path["from"], &path["from"]["port"])].into_iter().chain(hops));
        let words = Vec::from_iter(exits.iter().map(|(node, port)| format!("{}:{port}", name(node))));
        self.wait_for_text("route", &format!("{} → arrives at {}", words.join(" → "), name(&path["to"])));
        exits.iter().map(|exit| exit.0).chain([&path["to"]]).map(name).collect()
    }

    fn is_dimmed(&mut self) -> bool {
        self.evaluate("getComputedStyle(document.getElementById('picture')).opacity < 0.5") == true
    }
}
