//! A gateway's Ethernet: any frames, for a host that is connected to their sender, on a running fabric.

#![no_main]

use std::cell::RefCell;

#[path = "../../crates/mlx4/tests/guest/fabric.rs"]
mod fabric;
#[path = "../../crates/gateway/tests/wire/hostile.rs"]
mod hostile;

thread_local! {
    /// The host resets its QPs after each input.
    static WIRE: RefCell<(hostile::Hostile, fabric::Fabric)> = {
        let fabric = fabric::Fabric::start();
        RefCell::new((hostile::Hostile::new(fabric.directory()), fabric))
    };
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| WIRE.with_borrow_mut(|(wire, _)| wire.play(bytes)));
