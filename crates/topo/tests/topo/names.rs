//! What users call nodes and ports.

use softib_topo::{Names, build};

use crate::common::{reading, write};

#[test]
fn names_that_mean_nothing_or_too_much_are_refused() {
    let text = write(&build("fat-tree:rails=2").unwrap());
    let topology =
        reading(&text.replace("\"leaf2\"", "\"leaf1\"").replace("\"spine1\"", "\"MF0;top:MQM8700/U1\""))
            .topology;
    let names = Names::of(&topology);
    assert_eq!(names.find("top:3"), names.find("MF0;top:MQM8700/U1:3"));
    for (name, expected) in [
        ("leaf1", "could be leaf1 (0x0002c90100010000) or leaf1 (0x0002c90100020000)"),
        ("node1:1", "could be node1 hca0 or node1 hca1"),
        ("lef3", "did you mean leaf3?"),
        ("leaf3:99", "leaf3 has no port 99, only 1 to 36"),
    ] {
        let message = names.find(name).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
