//! Damaged responses and traps, to the subnet manager and to the monitor.

#![no_main]

use std::time::Duration;

use arbitrary::Arbitrary;
use softib_fuzz::{Damage, Subnet};
use softib_watch::{Monitor, Pace, answer};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Arbitrary, Debug)]
struct Input {
    /// The damage begins once the subnet is up, with the monitor's first MAD.
    is_watched: bool,
    has_lmc: bool,
    /// A port whose cable is pulled and put back, which brings traps and new sweeps.
    flapping: Option<u8>,
    damage: Damage,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut subnet = Subnet::new(&format!("sweep_interval 2\nlmc {}", u8::from(input.has_lmc)));
    if input.is_watched {
        subnet.pass(SECOND);
        subnet.monitor = Some(Monitor::new(Pace { interval: 2 * SECOND, smps_in_flight: 16 }, 0));
    }
    subnet.damage = input.damage;
    for is_plugged in [true, false, true] {
        if let Some(port) = input.flapping {
            let port = u32::from(port) % subnet.fabric.view().port_count() as u32;
            subnet.fabric.set_cable(softib_fabric::PortId(port), is_plugged, subnet.now);
        }
        subnet.pass(SECOND);
        let Some(monitor) = &mut subnet.monitor else { continue };
        let topology = answer(monitor, "/topology", subnet.now).unwrap().body;
        let topology: serde_json::Value = serde_json::from_str(&topology).unwrap();
        let nodes = topology["nodes"].as_array().unwrap().iter().take(6);
        let details = nodes.map(|node| format!("/node/{}", node["guid"].as_str().unwrap()));
        for path in details.chain(["/state", "/path/node1,node3", "/metrics"].map(String::from)) {
            if let Some(page) = answer(monitor, &path, subnet.now)
                && page.media_type == "application/json"
            {
                serde_json::from_str::<serde::de::IgnoredAny>(&page.body).unwrap();
            }
        }
    }
});
