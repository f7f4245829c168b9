//! A fabric's file in any of its forms, a node name map, and the look at its start by which a folder's files are told apart.

#![no_main]

use softib_fuzz::{assert_printable, check_topology};
use softib_plan::export::{is_json, read_json};
use softib_route::Dump;
use softib_topo::{Form, NameMap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (form, _) = (Form::of_start(bytes), Dump::begins(bytes));
    NameMap::read(bytes.into())
        .map_or_else(assert_printable, |(_, warnings)| warnings.iter().for_each(assert_printable));
    if is_json(bytes) {
        return read_json(bytes).map_or_else(assert_printable, |topology| check_topology(&topology));
    }
    match softib_topo::read(bytes) {
        Ok(reading) => {
            assert_eq!(form, Some(reading.form));
            reading.warnings.iter().for_each(assert_printable);
            check_topology(&reading.topology);
        }
        Err(error) => assert_printable(error),
    }
});
