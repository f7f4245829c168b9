//! A guest's ConnectX-3: any commands, doorbells and queue entries, on a running fabric.

#![no_main]

use std::cell::RefCell;

#[path = "../../crates/mlx4/tests/guest/driver.rs"]
mod driver;
#[path = "../../crates/mlx4/tests/guest/fabric.rs"]
mod fabric;
#[path = "../../crates/mlx4/tests/guest/hostile.rs"]
mod hostile;

thread_local! {
    /// The guest resets its adapter after each input.
    static GUEST: RefCell<(hostile::Hostile, fabric::Fabric)> = {
        let fabric = fabric::Fabric::start();
        RefCell::new((hostile::Hostile::new(fabric.directory()), fabric))
    };
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| GUEST.with_borrow_mut(|(guest, _)| guest.play(bytes)));
