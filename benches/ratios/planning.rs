//! Routing beside OpenSM's engines, and checking beside ibdmchk.
//!
//! Our times are those of whole commands, which also read the fabric and check the tables. OpenSM's are
//! those of its engine alone.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::desk::{Desk, figure};
use crate::startup::seconds;
use crate::support::{Process, SOFTIB, command};
use crate::table::{Better, Row, Unit};

pub const NAMES: [&str; 3] = ["route_11664", "route_selene", "check_3456"];

const ROUNDS: usize = 5;
const IBDMCHK_LIMIT: Duration = Duration::from_secs(900);

pub fn rows(chosen: impl Fn(&str) -> bool) -> Vec<Row> {
    let works: [fn(&Desk) -> Row; 3] = [route_tree, route_selene, check_tree];
    let works = NAMES.into_iter().zip(works).filter(|(name, _)| chosen(name));
    works.filter_map(|(name, work)| Some(work(&Desk::new(name)?))).collect()
}

fn route_tree(desk: &Desk) -> Row {
    let file = desk.fat_tree(11_664, 36);
    beside(
        "softib route, 11664 hosts",
        "OpenSM's ftree",
        [80.0, 200.0],
        routing_time(desk, &file, "ftree"),
        &["route".as_ref(), &file],
    )
}

fn route_selene(desk: &Desk) -> Row {
    let file = desk.shared.join("fabrics/ibnetdiscover/selene-compute-hdr.txt");
    beside(
        "softib route, Selene",
        "OpenSM's dfsssp",
        [20.0; 2],
        routing_time(desk, &file, "dfsssp"),
        &["route".as_ref(), &file],
    )
}

fn routing_time(desk: &Desk, file: &Path, engine: &str) -> f64 {
    figure(&desk.opensm(file, engine, false), "route_cpu_s")
}

/// Both read OpenSM's link list and tables.
fn check_tree(desk: &Desk) -> Row {
    desk.opensm(&desk.fat_tree(3_456, 24), "ftree", true);
    let [links, unicast, multicast] =
        ["opensm-subnet.lst", "opensm.fdbs", "opensm.mcfdbs"].map(|name| desk.path(name));
    let start = Instant::now();
    let ibdmchk = Process::spawn(
        command("ibdmchk").arg("-s").arg(&links).arg("-f").arg(&unicast).arg("-m").arg(multicast),
    );
    let (output, time) = (ibdmchk.wait_within(IBDMCHK_LIMIT), start.elapsed().as_secs_f64());
    assert!(output.stdout.contains("no credit loops found"), "{output}");
    beside(
        "softib check, 3456 hosts",
        "ibdmchk",
        [50.0; 2],
        time,
        &["check".as_ref(), &links, "--tables".as_ref(), &unicast],
    )
}

fn beside(ours: &str, peer: &'static str, targets: [f64; 2], peer_time: f64, arguments: &[&Path]) -> Row {
    Row {
        ours: ours.to_owned(),
        beside: peer,
        unit: Unit::Seconds,
        better: Better::Sooner,
        targets: Some(targets),
        rounds: (0..ROUNDS).map(|_| (seconds(command(SOFTIB).args(arguments)), peer_time)).collect(),
    }
}
