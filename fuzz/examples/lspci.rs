//! The output of `lspci -vv`.

#![no_main]

use softib_fuzz::assert_printable;
use softib_topo::pcie::{USUAL_MAX_PAYLOAD, read_lspci};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for adapter in read_lspci(bytes.into()).map_err(assert_printable).unwrap_or_default() {
        assert_printable(format!("{} {}", adapter.name, adapter.model));
        for slot in [adapter.slot, adapter.capable, adapter.upstream].into_iter().flatten() {
            let gbps = slot.payload_gbps(adapter.max_payload.unwrap_or(USUAL_MAX_PAYLOAD));
            assert!(gbps > 0.0 && gbps < slot.data_gbps());
            assert_eq!(slot.to_string().parse(), Ok(slot));
        }
    }
});
