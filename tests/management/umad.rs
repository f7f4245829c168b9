//! The kernel's part, met through stock libibumad. The checks are in the C files of the same names.

use crate::management::programs::play;
use crate::support::Fabric;

macro_rules! cases {
    ($($topic:ident { $($case:ident)* })*) => {
        $(mod $topic {
            $(
                #[test]
                fn $case() {
                    super::play(&super::Fabric::up(&[]), stringify!($case), "rc", "");
                }
            )*
        })*
    };
}

cases! {
    agents {
        a_method_has_one_agent
        death_frees_the_methods
        bad_registrations
        class_version_method_and_oui_choose_the_agent
        unclaimed_requests_are_unsupported
    }
    transactions {
        transaction_ids
        only_the_first_matching_response_arrives
        an_id_that_is_in_use_is_refused
        a_request_is_retried_and_handed_back
        a_retry_may_be_answered
        a_lid_that_nobody_has_times_out
        readable_while_a_mad_waits
        a_blocking_read_waits
        the_last_mad_before_a_close_is_sent
        a_copy_of_the_descriptor_is_the_same_port
    }
    rmpp {
        vendor_messages_of_many_sizes
        administration_messages_of_many_sizes
        a_short_read_gives_the_length_and_keeps_the_message
    }
    issm {
        is_sm_follows_the_descriptor
        is_sm_ends_with_its_holder
        a_second_open_waits_or_fails
    }
}
