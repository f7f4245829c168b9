//! The calls that POSIX allows in a signal handler, and between `fork` and `exec`, stay safe on a host.

use crate::support::runner::{self, Placement};
use crate::support::{Fabric, compile};

fn play(options: &[&str], case: &str) {
    let flags = ["-fno-builtin", "-libverbs", "-libumad", "-ldl", "-pthread"];
    let program = compile("signals", &["signals/c", "support/c/lib"], &flags);
    let fabric = Fabric::up(options);
    // A handler may close the device at any moment.
    fabric.allow_hazard("unsent-requests");
    runner::finish(runner::command(&fabric, &program, case, "rc", Placement::solo));
}

#[test]
fn no_call_uses_the_programs_allocator() {
    play(&[], "without_malloc");
}

#[test]
fn no_call_uses_the_programs_allocator_with_namespaces() {
    play(&["--netns"], "without_malloc");
}

#[test]
fn a_handler_may_interrupt_the_same_calls() {
    play(&[], "interrupting_themselves");
}

#[test]
fn the_child_of_a_threaded_program_may_make_them() {
    play(&[], "after_fork");
}

#[test]
fn a_handler_may_close_a_device_that_is_in_use() {
    play(&[], "closing_a_busy_device");
}
