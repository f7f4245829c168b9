//! Unmodified RDMA programs on a fabric, judged by their output and by the ports' counters.

/// Declares a module of tests that call `$check(condition, $arguments...)` under each condition.
macro_rules! under_each_condition {
    ($name:ident, $check:ident($($argument:expr),*)) => {
        mod $name {
            use super::*;
            use $crate::stock::testbed::Condition;

            #[test]
            fn as_the_current_user() {
                $check(Condition::CurrentUser, $($argument),*);
            }

            #[test]
            fn as_an_ordinary_user() {
                $check(Condition::OrdinaryUser, $($argument),*);
            }

            #[test]
            fn where_cross_process_copies_are_refused() {
                $check(Condition::CopiesRefused, $($argument),*);
            }

            #[test]
            fn on_one_core() {
                $check(Condition::OneCore, $($argument),*);
            }
        }
    };
}

mod clusters;
mod devices;
mod perftest;
mod pingpong;
mod testbed;
