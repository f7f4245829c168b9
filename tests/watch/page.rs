//! The page, judged by its text and by the pixels of its picture.

use crate::support::pair::Server;
use crate::support::{Fabric, shared, wait_until};
use crate::watch::browser::Browser;
use crate::watch::watcher::{MARKUP, Watcher, fabric_with_markup};

const RED: &str = "r > 200 && g < 60 && b < 60";
const BLUE: &str = "b > 150 && b > r + 90";
const VIOLET: &str = "r > 200 && b > 220 && g < 195";

/// Whether the picture has a colour three tenths of the way along the cable at a port.
fn shows(browser: &mut Browser, (node, port): (&str, u8), colour: &str) -> bool {
    browser.evaluate(&format!(
        "import('./main.js').then(({{ picture }}) => {{
            const {{ nodes, cables }} = picture.topology;
            const isAt = (node, port) => nodes[node].name === '{node}' && port === {port};
            const [from, bend, to] = picture.curves()[cables.findIndex(([a, p, b, q]) => isAt(a, p) || isAt(b, q))];
            const [x, y] = ['x', 'y'].map((axis) => 0.49 * from[axis] + 0.42 * bend[axis] + 0.09 * to[axis] - 6);
            const {{ data }} = picture.canvas.getContext('2d').getImageData(x, y, 13, 13);
            const pixels = Array.from({{ length: 13 * 13 }}, (_, index) => data.slice(4 * index));
            return pixels.some(([r, g, b, alpha]) => alpha > 200 && {colour});
        }})"
    )) == true
}

#[test]
fn the_page_finds_a_host_and_shows_load_a_path_and_a_pulled_cable() {
    let fabric = fabric_with_markup();
    let watcher = Watcher::of(&fabric);
    let mut browser = Browser::open(&watcher.address);
    browser.wait_for_text("summary", "16 hosts, 6 switches, 32 cables");
    browser.enter("search", "NODE9");
    browser.wait_for_text("details", "node9 hca0");
    browser.wait_for_text("details", "leaf3:1");

    let (own, other) = (("node9 hca0", 1), ("node10 hca0", 1));
    assert!(!shows(&mut browser, own, BLUE) && !shows(&mut browser, own, RED));
    let end = |host| fabric.on(host, &["ib_write_bw", "-F", "-D", "100"]);
    let server = Server::start(&mut end("node9"));
    let client = server.connect(&mut end("node1"));
    wait_until("load appears", || shows(&mut browser, own, BLUE));
    assert!(!shows(&mut browser, other, BLUE));
    drop((client, server));
    wait_until("the load is gone", || !shows(&mut browser, own, BLUE));

    browser.enter("from", "node1");
    browser.enter("to", "node9");
    browser.wait_for_text("route", "node1 hca0:1 → leaf1:5 → spine1:5 → leaf3:1 → arrives");
    wait_until("the path is marked", || shows(&mut browser, ("leaf1", 5), VIOLET));

    assert!(!shows(&mut browser, ("leaf1", 5), RED));
    fabric.ask("link down leaf1:5");
    wait_until("it is red", || shows(&mut browser, ("leaf1", 5), RED));
    assert!(!shows(&mut browser, ("leaf1", 6), RED));
    browser.wait_for_text("events", "leaf1 port 5 to spine1 port 1 is down");
    wait_until("the path moves", || {
        browser.text("route").ends_with("arrives") && !browser.text("route").contains("leaf1:5")
    });

    fabric.ask("link down leaf4:8");
    browser.enter("search", "onerror");
    ["findings", "events", "details"].into_iter().for_each(|id| browser.wait_for_text(id, MARKUP));
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);

    let leaf2 = browser.evaluate(
        "import('./main.js').then(({ picture }) => {
            const { x, y } = picture.at(picture.topology.nodes.findIndex((node) => node.name === 'leaf2'));
            return [x, y + picture.canvas.getBoundingClientRect().top];
        })",
    );
    browser.click(&leaf2);
    browser.wait_for_text("details", "node5 hca0:1");
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
    drop(watcher);
    browser.wait_for_text("summary", "does not answer");
}

#[test]
fn the_page_is_usable_on_selene() {
    let Some(selene) = shared::cluster(shared::SELENE) else { return };
    let fabric = Fabric::up(&[&selene]);
    let watcher = Watcher::of(&fabric);
    let mut browser = Browser::open(&watcher.address);
    browser.wait_for_text("summary", "666 switches, 12,852 cables");
    browser.enter("search", "luna-0246");
    browser.wait_for_text("details", "MF0;LG13-01:MQM8700/U1:6");
    fabric.ask("link down luna-0246/mlx5_0");
    wait_until("it is red", || shows(&mut browser, ("luna-0246 mlx5_0", 1), RED));
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}
