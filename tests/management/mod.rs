//! The management plane, as an operator meets it: OpenSM, the diagnostics, and programs on libibumad.

/// Makes two tests of each function that takes a [`crate::support::subnet::Manager`].
macro_rules! under_either_manager {
    ($($check:ident),* $(,)?) => {
        $(mod $check {
            #[test]
            fn built_in() {
                super::$check($crate::support::subnet::Manager::BuiltIn);
            }

            #[test]
            fn opensm() {
                super::$check($crate::support::subnet::Manager::OpenSm);
            }
        })*
    };
}

mod programs;

mod administration;
mod counters;
mod diagnostics;
mod failover;
mod forwarding;
mod links;
mod live_senders;
mod multicast;
mod partitions;
mod paths;
mod planes;
mod settings;
mod takeover;
mod twin;
mod umad;
