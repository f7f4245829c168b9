//! The management plane, as an operator meets it: OpenSM, the diagnostics, and programs on libibumad.

#[path = "../stock/account.rs"]
mod account;
#[path = "../stock/pair.rs"]
mod pair;
#[path = "../stock/report.rs"]
mod report;
#[path = "../support/mod.rs"]
mod support;

/// Makes two tests of each function that takes a [`subnet::Manager`].
macro_rules! under_either_manager {
    ($($check:ident),* $(,)?) => {
        $(mod $check {
            #[test]
            fn built_in() {
                super::$check($crate::subnet::Manager::BuiltIn);
            }

            #[test]
            fn opensm() {
                super::$check($crate::subnet::Manager::OpenSm);
            }
        })*
    };
}

mod cabling;
mod opensm;
mod printed;
mod programs;
mod subnet;

mod administration;
mod counters;
mod diagnostics;
mod failover;
mod forwarding;
mod links;
mod multicast;
mod partitions;
mod paths;
mod twin;
mod umad;
