//! The diagnostics' node name map.

use crate::common::{damaged, reading, respellings};
use proptest::prelude::*;
use proptest::sample::Index;
use softib_topo::NameMap;

const SCAN: &str = r#"Switch 2 "S-00000000000b0010" # "Quantum"
[1] "H-00000000000a0010"[1](a0011) # "ConnectX" 4xHDR
Ca 1 "H-00000000000a0010" # "ConnectX"
[1](a0011) "S-00000000000b0010"[1] # "Quantum" 4xHDR
"#;

const MAP: &str = "# Hall 2\n0x00000000000b0010 \"top#1\" # a remark\n0xa0011 ash\n0xc0010 \"elsewhere\"\n";

#[test]
fn nodes_are_named_by_their_own_guid_or_a_ports() {
    for (how, text) in respellings(MAP).into_iter().filter(|(how, _)| *how != "through pdsh") {
        let (map, _) = NameMap::read(text.as_bytes().into()).unwrap();
        let mut topology = reading(SCAN).topology;
        assert_eq!(map.apply(&mut topology), 2, "{how}");
        assert_eq!(
            Vec::from_iter(topology.nodes().map(|it| it.1.description.to_lowercase())),
            ["top#1", "ash"]
        );
    }
}

#[test]
fn mistakes_name_their_line() {
    let read =
        |text: String| NameMap::read(text.as_bytes().into()).map(|it| it.1).map_err(|it| it.to_string());
    assert_eq!(
        read(format!("{MAP}0xa0011 elm\n")).unwrap(),
        ["line 5: 0x00000000000a0011 keeps its first name"]
    );
    assert!(
        read(format!("{MAP}0xg \"elm\"\n")).unwrap_err().starts_with("line 5: expected a GUID and a name")
    );
    assert!(read(SCAN.to_owned()).unwrap_err().starts_with("line 1: expected a GUID and a name"));
}

proptest! {
    #![proptest_config(crate::common::seeded(400))]

    #[test]
    fn damage_never_panics(
        damage in prop::collection::vec((any::<Index>(), 0..12usize, "[\"#x0-9 ,\n\\x1bé\u{201c}]{0,3}"), 1..4),
    ) {
        let bytes = damaged(MAP.to_owned(), damage);
        let messages = NameMap::read(bytes[..].into()).map_or_else(|error| vec![error.to_string()], |it| it.1);
        prop_assert!(!messages.concat().contains(char::is_control));
    }
}
