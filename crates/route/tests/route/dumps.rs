//! Tables as text: what is written, each form that is read, and each fault that is refused.

use crate::graphs::{EDR, add, cable, with_lids};
use proptest::prelude::*;
use proptest::sample::Index;
use softib_route::{Dump, DumpError, Engine, Loaded, Router, Silent, Tables, check, write_dump};
use softib_topo::{NodeKind, Topology};

const DUMP_FTS: &str = "\
Unicast lids [0x0-0x9] of switch DR path slid 0; dlid 0; 0,1 guid 0x0000000000000100 (leaf):
  Lid  Out   Destination
       Port     Info
0x0007 000 : (Switch portguid 0x0000000000000100: 'leaf')
0x0009 001 : (Channel Adapter portguid 0x0000000000000201: 'a portguid 0x5')
2 valid lids dumped
Multicast mlids [0xc000-0xc3ff] of switch Lid 7 guid 0x0000000000000100 (leaf):
0xc000   x x
1 valid mlids dumped
";

const FDBS: &str = "\
osm_ucast_mgr_dump_ucast_routes: Switch 0x0000000000000100
PLFT_NUM: 0
LID    : Port : Hops : Optimal
0x0001 : 000  : 00   : yes
0x0002 : 001  : 01   : No 1 hop path possible via port 1!
0x0003 : UNREACHABLE
PLFT_NUM: 1
0x0002 : 002  : 01   : yes
";

fn one_host(description: &str) -> Topology {
    let mut topology = Topology::default();
    let switch = add(&mut topology, NodeKind::Switch, 2, "leaf guid 0x1");
    let adapter = add(&mut topology, NodeKind::Adapter, 1, description);
    cable(&mut topology, switch, adapter, EDR);
    topology
}

fn written(topology: &Topology, tables: &Tables) -> String {
    let mut text = Vec::new();
    write_dump(topology, tables, &mut text, &Silent).unwrap();
    String::from_utf8(text).unwrap()
}

fn load(topology: &Topology, text: &[u8]) -> Result<Loaded, DumpError> {
    let mut dump = Dump::of(topology);
    dump.read(text.into())?;
    dump.join()
}

fn refusal(topology: &Topology, text: &str) -> String {
    load(topology, text.as_bytes()).err().expect(text).to_string()
}

#[test]
fn a_dump_has_opensms_form_whatever_the_descriptions() {
    let topology = with_lids(&one_host("a\n0x0001 002"), 0);
    assert_eq!(
        written(&topology, &Engine::Auto.route(&topology).unwrap()),
        "Unicast lids [0-2] of switch Lid 1 guid 0x0000000000000100 ('leaf guid_0x1'):\n\
         0x0001 000 # Switch portguid 0x0000000000000100: 'leaf guid_0x1'\n\
         0x0002 001 # Channel Adapter portguid 0x0000000000000201: 'a 0x0001 002'\n\
         2 lids dumped\n"
    );
}

#[test]
fn each_form_is_read_however_it_is_saved() {
    let topology = with_lids(&one_host("a"), 0);
    for (text, top) in [(DUMP_FTS, 9), (FDBS, 2)] {
        for text in [
            text.to_owned(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            format!("$ dump_fts\nibwarn: [7] timed out\n{}$ ", text.replace('\n', "\n\n  ")),
            text.replace(' ', " \t").to_uppercase(),
            text.trim_end().replace('\n', "\r"),
        ] {
            let Loaded { topology, tables, warnings } = load(&topology, text.as_bytes()).expect(&text);
            assert_eq!(
                (check(&topology, &tables).is_sound(), tables.top().0, warnings.len()),
                (true, top, 0),
                "{text}"
            );
        }
    }
}

#[test]
fn faults_are_named() {
    let (bare, topology) = (one_host("a"), with_lids(&one_host("a"), 0));
    for (text, expected) in [
        (DUMP_FTS.replace("0x0009 001", "0x0009 300"), "line 5: expected a LID and a port"),
        (DUMP_FTS.replace("0,1 guid", "0,1"), "line 1: expected the switch's GUID"),
        (
            DUMP_FTS[DUMP_FTS.find("0x0007").unwrap()..].to_owned(),
            "line 1: expected a switch's heading above",
        ),
        (DUMP_FTS[..DUMP_FTS.find("0x0009").unwrap()].to_owned(), "line 4: the file is cut short"),
        (
            DUMP_FTS.replace("0100 (", "0300 ("),
            "the tables are those of other switches, such as 0x0000000000000300",
        ),
        (
            "Unicast lids with SLs, softib format 2: x\n".to_owned(),
            "line 1: these tables are in a format of a later softib",
        ),
        ("Switch 8 \"top\"\n".to_owned(), "there is no forwarding table"),
        ("\u{1f}\0\0".to_owned(), "line 1: the file is binary"),
        ("x".repeat(1 << 20), "line 1 is longer than the limit of 256 KiB"),
    ] {
        assert!(refusal(&topology, &text).starts_with(expected), "{}", refusal(&topology, &text));
    }
    assert!(refusal(&bare, FDBS).contains("no LIDs to join them by"));
}

proptest! {
    #![proptest_config(crate::graphs::seeded(100))]

    #[test]
    fn a_dump_reads_back_with_its_lids_and_lanes(bare in prop_oneof![crate::graphs::connected(), crate::graphs::grids()], lmc in 0..3u8, vls in 1..4u8) {
        let topology = with_lids(&bare, lmc);
        let tables = Router { engine: Engine::Acyclic, vls, progress: &Silent }.route(&topology).unwrap();
        let text = written(&topology, &tables);
        let loaded = load(&bare, text.as_bytes()).unwrap();
        prop_assert_eq!((&loaded.topology, loaded.tables.vls()), (&topology, tables.vls()));
        prop_assert_eq!(written(&topology, &loaded.tables), text);
    }

    #[test]
    fn a_cut_dump_is_never_taken_for_whole(topology in crate::graphs::recipes(), at: Index) {
        let topology = with_lids(&topology, 0);
        let tables = Engine::Auto.route(&topology).unwrap();
        let text = written(&topology, &tables);
        if let Ok(loaded) = load(&topology, &text.as_bytes()[..at.index(text.len())]) {
            prop_assert!(!loaded.warnings.is_empty() || written(&topology, &loaded.tables) == text);
        }
    }

    #[test]
    fn damage_never_panics(damage in prop::collection::vec((any::<Index>(), "[0-9xf:\n '-]{0,20}"), 1..4), is_fdbs: bool) {
        let mut text = if is_fdbs { FDBS } else { DUMP_FTS }.to_owned();
        damage.iter().for_each(|(at, inserted)| text.insert_str(at.index(text.len()), inserted));
        match load(&with_lids(&one_host("a"), 0), text.as_bytes()) {
            Ok(loaded) => {
                let report = check(&loaded.topology, &loaded.tables);
                prop_assert_eq!(report.lost_pairs > 0, report.first_lost.is_some());
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
