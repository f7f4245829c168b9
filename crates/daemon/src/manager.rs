//! Drives the built-in subnet manager, which sees the fabric through MADs alone.

use std::time::Instant;

use softib_fabric::{Fabric, PortId};
use softib_sm::{Engine, Error, Outcome, SubnetManager};

/// Brings up each subnet of a fabric.
pub fn bring_up(fabric: &mut Fabric, engine: Engine) -> Result<Vec<Outcome>, Error> {
    fabric.manager_ports().into_iter().map(|port| bring_up_from(fabric, port, engine)).collect()
}

fn bring_up_from(fabric: &mut Fabric, port: PortId, engine: Engine) -> Result<Outcome, Error> {
    let mut manager = SubnetManager::new(engine);
    let mut now = Instant::now();
    loop {
        while let Some(transmit) = manager.poll_transmit(now) {
            if let Some(response) = fabric.send_mad(port, transmit.dlid, &transmit.mad) {
                manager.handle_mad(&response);
            }
        }
        if let Some(outcome) = manager.poll_outcome() {
            return outcome;
        }
        // The fabric answers at once or never, so there is no need to sit out a timeout.
        now = manager.poll_timeout().unwrap_or(now);
        manager.handle_timeout(now);
    }
}
