//! Lines of the manager's files that cannot be read, or that do not fit the fabric.

use softib_sm::Config;
use softib_sm::config::{QosPolicy, Roots, Warning};

use crate::policy::partitioned;
use crate::rig::{Rig, quiet, tree};

#[track_caller]
fn assert_said(warnings: &[Warning], expected: &[(usize, &str)]) {
    let fits =
        |(said, (line, words)): (&Warning, &(_, &str))| said.line == *line && said.text.contains(words);
    assert!(warnings.len() == expected.len() && warnings.iter().zip(expected).all(fits), "{warnings:#?}");
}

fn mistakes(config: Config) -> softib_sm::config::Mistakes {
    let mut rig = Rig::managed(&tree(), config);
    rig.settle();
    rig.seats[0].manager.mistakes().unwrap()
}

#[test]
fn mistakes_in_partitions_have_their_lines_and_causes() {
    let text = "Default=0x7fff, ipoib, rate=21: ALL=full;\r\n\
                a=1, defmember=full: 0x0002c90000030000, HOST2,\r\n\
                0x0002c9000abc0001;\r\n\
                b=2: HOST2, 0x0002c90000050001;";
    assert_said(
        &mistakes(partitioned(text)).partitions,
        &[
            (1, "has rate=21, which is 400 Gb/s, so 16 ports"),
            (
                2,
                "node GUID of node3 hca0, so it adds nothing to \"a\"; write the GUID of its port, 0x0002c90000030001",
            ),
            (3, "0x0002c9000abc0001 is no cabled port's GUID"),
            (4, "\"b\" has only limited members"),
        ],
    );
    let sound = "Default=0x7fff, ipoib, rate=16, mtu=5: ALL, SELF=full; a=1, ipoib: ALL_CAS, HOST2=full;";
    assert_said(&mistakes(partitioned(sound)).partitions, &[]);
}

#[test]
fn roots_are_read_as_they_are_saved_and_must_be_switches() {
    let text = "\u{feff}# spines\r\n0x0002C90200010000 spine1\r\n\r\n0x0002c90000010001\r\n0x1234\r\n";
    let roots = Roots::read(text.as_bytes()).unwrap().0;
    assert_said(
        &mistakes(Config { roots, ..quiet() }).roots,
        &[(4, "node1 hca0, which is no switch"), (5, "is no switch's GUID")],
    );
    let error = Roots::read(b"0x1\n0002c90200010000").unwrap_err().to_string();
    assert!(error.starts_with("line 2: ") && error.contains("with its 0x"), "{error}");
    assert!(Roots::read(b"\xff\xfe0\0x\x001\0").unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn a_policy_names_what_the_fabric_lacks() {
    let text = "port-groups\nport-group\nname: a\nport-guid: 0x77\nport-name: node99 hca0/P1, node1 hca0/P1\n\
                partition: Default, tenant\nend-port-group\nend-port-groups\nqos-ulps\ndefault : 0\nend-qos-ulps";
    let qos_policy = Some(QosPolicy::read(text.as_bytes()).unwrap().0);
    assert_said(
        &mistakes(Config { qos_policy, ..quiet() }).qos_policy,
        &[(4, "no cabled port's GUID"), (5, "\"node99 hca0\""), (6, "no partition is named \"tenant\"")],
    );
}

#[test]
fn a_policy_that_cannot_be_read_says_where_and_why() {
    let rule = "qos-match-rules\nqos-match-rule\nqos-level-name: x\nend-qos-match-rule\nend-qos-match-rules";
    for (text, expected) in [
        ("qos-ulps\ndefault : 16\nend-qos-ulps", "line 2: the SL is \"16\""),
        ("qos-ulps\nnfs : 1\nend-qos-ulps", "line 2: \"nfs : 1\" is not a rule"),
        ("\nqos-ulps\ndefault : 0", "line 2: qos-ulps has no end-qos-ulps"),
        ("qos-ulps\nsdp : 1\nend-qos-ulps", "line 3: there is no default level"),
        ("qos TRUE", "line 1: \"qos TRUE\" is not expected here"),
        (rule, "line 3: no qos-level is named \"x\""),
    ] {
        let error = QosPolicy::read(text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
