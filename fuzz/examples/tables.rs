//! Dumps of forwarding tables, joined to the fabric that the seeds were routed on.

#![no_main]

use std::sync::LazyLock;

use softib_fuzz::assert_printable;
use softib_route::{Dump, DumpError, Loaded, Silent, write_dump};
use softib_topo::Topology;

static FABRIC: LazyLock<Topology> = LazyLock::new(|| {
    let mut topology = softib_topo::build("torus:dims=3,hosts=3,radix=4").unwrap();
    topology.assign_lids();
    topology
});

fn load(topology: &Topology, bytes: &[u8]) -> Result<Loaded, DumpError> {
    let mut dump = Dump::of(topology);
    dump.read(bytes.into())?;
    dump.join()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Loaded { topology, tables, warnings } = match load(&FABRIC, bytes) {
        Ok(loaded) => loaded,
        Err(error) => return assert_printable(error),
    };
    warnings.iter().for_each(assert_printable);
    let _ = softib_route::check(&topology, &tables);

    let mut written = Vec::new();
    write_dump(&topology, &tables, &mut written, &Silent).unwrap();
    let again = load(&topology, &written).unwrap().tables;
    for lid in topology.end_ports().flat_map(|end| topology.port(end).lids()) {
        assert_eq!(again.lane(lid), tables.lane(lid));
        for switch in topology.switches() {
            let port = |table: &[u8]| table.get(usize::from(lid)).copied().unwrap_or(u8::MAX);
            assert_eq!(port(again.of(switch)), port(tables.of(switch)));
        }
    }
});
