//! `opensm.conf` and `partitions.conf`.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use softib_sm::Engine;
use softib_sm::config::{
    Arbitration, Config, EndPort, Enforcement, FileError, MAX_FILE_BYTES, MAX_LINE_BYTES, Options,
};
use softib_sm::config::{Partitions, PortKind, PortQos, QosPolicy, Roots, read_partitions};
use softib_wire::{Guid, Mtu, Pkey, Sl, Vl};

fn options(text: &str) -> Options {
    Config::read_options(text.as_bytes()).unwrap()
}

#[track_caller]
fn partitions(text: &str) -> Partitions {
    let (partitions, warnings) = read_partitions(text.as_bytes()).unwrap();
    assert_eq!(warnings, []);
    partitions
}

fn adapter(guid: u64) -> EndPort {
    EndPort { guid: Guid(guid), kind: PortKind::Adapter, is_manager: false }
}

fn keys(partitions: &Partitions, port: EndPort) -> Vec<u16> {
    partitions.pkeys_of(port).iter().map(|pkey| pkey.0).collect()
}

fn shared(name: &str) -> Option<Vec<u8>> {
    let folder = std::path::PathBuf::from(std::env::var_os("SOFTIB_SHARED")?);
    Some(std::fs::read(folder.join("fabrics/config").join(name)).unwrap())
}

#[test]
fn supported_options_are_applied() {
    let read = options(
        "\u{feff}# comment\r\nsm_priority 3\r\nsm_priority\t14 # the last holds\nlmc 2\nm_key 0xABC\n\
         sweep_interval 0\ntransaction_timeout 50\npart_enforce in\nrouting_engine updn,no_fallback\n\
         max_wire_smps 0\npartition_config_file \"/a b/p.conf\"\nguid 0x0000000000000101",
    );
    let config = Config {
        priority: 14,
        lmc: Some(2),
        m_key: 0xabc,
        sweep_interval: None,
        mad_timeout: Duration::from_millis(50),
        mad_window: Some(128),
        enforcement: Some(Enforcement { inbound: true, outbound: false }),
        engine: Engine::UpDown,
        ..Config::default()
    };
    let (partitions_file, port) = (Some("/a b/p.conf".into()), Some(Guid(0x101)));
    assert_eq!(read, Options { config, partitions_file, port, ..Options::default() });
    assert_eq!(options(""), Options::default());
}

#[test]
fn only_changed_options_that_are_not_supported_are_named() {
    let read = options(
        "log_flags 3\nperfmgr TRUE\nconsole off\nrouting_engine lash,updn\nar_mode 3\nsm_sl 0x1\n\
         torus_config /usr/local/etc/opensm/torus-2QoS.conf\ncc_ca_cong_setting_ccti_min 3 0",
    );
    assert_eq!(
        read.warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "line 2: perfmgr is not supported, so its value \"TRUE\" is ignored (OpenSM's default is FALSE)",
            "line 4: routing_engine \"lash\" is not supported, so the engine is updn",
            "line 5: \"ar_mode\" is not an option of OpenSM 3.3, and is ignored",
            "line 6: sm_sl is not supported, so its value \"0x1\" is ignored (OpenSM's default is 0)",
        ]
    );
}

#[test]
fn options_that_another_one_cancels_are_named() {
    let read = options(
        "qos_sl2vl 1,2\nqos_ca_max_vls 0\npart_enforce in\nno_partition_enforcement TRUE\nrouting_engine ftree,updn",
    );
    assert_eq!(
        read.warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "line 1: qos_sl2vl is ignored, since qos is not TRUE",
            "line 3: part_enforce is ignored, since no_partition_enforcement is TRUE",
            "line 5: routing_engine \"updn\" is never tried, since ftree comes first",
        ]
    );
}

#[test]
fn files_are_refused_past_their_limits() {
    let refusal = |text: &str| read_partitions(text.as_bytes()).unwrap_err().to_string();
    let long = format!("\n#{}", " ".repeat(MAX_LINE_BYTES));
    assert!(refusal(&long).starts_with("line 2: it is longer than 2 MiB"));
    assert_eq!(Config::read_options(long.as_bytes()).unwrap_err().to_string(), refusal(&long));
    assert_eq!(options(&long[..=MAX_LINE_BYTES]), Options::default());

    assert!(refusal(&format!("a=1{}:;", ",x".repeat(10_001))).contains("more than 10000 warnings"));
    assert!(refusal(&format!("a=1:{}", "7\n".repeat(1_000_001))).contains("more than 1000000 members"));
    let names: String = (0..10_001).map(|number| format!("option{number}\n")).collect();
    assert!(
        Config::read_options(names.as_bytes()).unwrap_err().to_string().contains("more than 10000 options")
    );
}

#[test]
fn each_kind_of_port_inherits_the_common_qos_settings() {
    let text = "qos_sl2vl 1,2, 15\nqos_high_limit 9\nqos_ca_high_limit -1\nqos_swe_high_limit 0\n\
                qos_ca_vlarb_low 0:64,1:0x80\nqos_sw0_max_vls 2\nqos_max_vls 0\nqos_rtr_sl2vl (null)\n";
    assert_eq!(options(text).config.qos, None);
    let qos = options(&format!("{text}qos TRUE")).config.qos.unwrap();
    let mut common = PortQos { high_limit: 9, sl_to_vl: [Vl::ZERO; 16], ..PortQos::default() };
    common.sl_to_vl[..3].copy_from_slice(&[1, 2, 15].map(Vl::new));
    let low_priority =
        vec![Arbitration { vl: Vl::ZERO, weight: 64 }, Arbitration { vl: Vl::new(1), weight: 128 }];
    assert_eq!(qos.adapters, PortQos { low_priority, ..common.clone() });
    assert_eq!(qos.switch_ports, PortQos { high_limit: 0, ..common.clone() });
    assert_eq!(qos.switch_port_0, PortQos { max_vls: 2, ..common.clone() });
    assert_eq!(qos.routers, common);
}

#[test]
fn bad_options_are_refused_with_line_cause_and_cure() {
    for (text, expected) in [
        ("\nlmc 8", "line 2: lmc is \"8\"; give a number from 0 to 7"),
        ("sm_priority 010", "no leading zero"),
        ("sm_priority", "sm_priority is \"\""),
        ("qos true", "write TRUE or FALSE, in capitals"),
        ("lmc=1", "write its name, a space and its value"),
        ("qos_vlarb_high 0:4,1", "has the entry \"1\"; write each as VL:WEIGHT"),
        ("qos_ca_sl2vl 0,16", "the VL of SL 1 in qos_ca_sl2vl is \"16\""),
        ("Switch 36 \"S-1\"", "none of OpenSM's options"),
    ] {
        let error = Config::read_options(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{text:?}: {error}");
    }
    assert_eq!(Config::read_options(&vec![b' '; MAX_FILE_BYTES + 1]), Err(FileError::TooLarge));
}

#[test]
fn the_default_partition_always_exists() {
    let open = Partitions::default();
    assert_eq!(keys(&open, adapter(1)), [0xffff]);
    assert_eq!(open.groups().next().unwrap().mgid.to_string(), "ff12:401b:ffff::ffff:ffff");
    assert_eq!(partitions("Default=0x7fff,ipoib:ALL=full;"), open);
    assert_eq!(read_partitions(b"# nothing").unwrap().0, open);

    let closed = partitions("storage=5:;");
    assert_eq!((keys(&closed, adapter(1)), closed.groups().count()), (vec![0x7fff], 0));
    assert_eq!(keys(&closed, EndPort { is_manager: true, ..adapter(1) }), [0xffff]);
}

#[test]
fn later_rules_override_earlier_ones() {
    let read = partitions(
        "a = 0x8010 , defmember=full : 1, 0x2=limi,\n 3 # more\n 4=both ; b=0x20: 1=full, ALL_CAS, 2=full;\n\
         a: 3;\n0x30,indx0 : ALL_SWITCHES=full, SELF, 4\n",
    );
    assert_eq!(keys(&read, adapter(1)), [0x7fff, 0x8010, 0x20]);
    assert_eq!(keys(&read, adapter(2)), [0x7fff, 0x10, 0x8020]);
    assert_eq!(keys(&read, adapter(3)), [0x7fff, 0x10, 0x20]);
    assert_eq!(keys(&read, adapter(4)), [0x30, 0x7fff, 0x8010, 0x20]);
    assert_eq!(keys(&read, EndPort { kind: PortKind::Switch, ..adapter(9) }), [0x8030, 0x7fff]);
    let mut config = options("allow_both_pkeys TRUE").config;
    config.set_partitions(read);
    assert_eq!(keys(&config.partitions.unwrap(), adapter(4)), [0x30, 0x7fff, 0x8010, 0x10, 0x20]);
}

#[test]
fn a_partition_with_no_key_gets_a_free_one() {
    let read = partitions("a=1:;b:7;c:7=full;Default:7=full;");
    assert_eq!(keys(&read, adapter(7)), [0xffff, 2, 0x8003]);
    assert_eq!(read.get(Pkey(3)).unwrap().name, "c");
}

#[test]
fn groups_inherit_their_partitions_flags() {
    let text = "p=0x12, ipoib, mtu=5, rate=7, sl=2:\n mgid=ff12:601b::16\n\
                mgid=ff10::1, scope=5,scope=8, sl=1, Q_Key=0xbeef, mtu=2, TClass=3, FlowLabel=4\n ALL=full;";
    let mut config = options("qos TRUE").config;
    config.set_partitions(partitions(text));
    let adopted = config.partitions.unwrap();
    let groups = adopted.groups();
    assert_eq!(
        groups.map(|it| (it.mgid.to_string(), it.qkey, it.mtu, it.rate, it.sl.get())).collect::<Vec<_>>(),
        [
            ("ff12:401b:8012::ffff:ffff".to_owned(), 0xb1b, Mtu::B4096, 7, 2),
            ("ff12:601b:8012::16".to_owned(), 0xb1b, Mtu::B4096, 7, 2),
            ("ff15::1".to_owned(), 0xbeef, Mtu::B512, 7, 1),
            ("ff18::1".to_owned(), 0xbeef, Mtu::B512, 7, 1),
        ]
    );
    assert_eq!(keys(&adopted, adapter(1)), [0x7fff, 0x8012]);

    let mut without_qos = Config::default();
    without_qos.set_partitions(partitions(text));
    let without_qos = without_qos.partitions.unwrap();
    assert!(without_qos.groups().map(|group| group.sl.get()).eq([0, 0, 1, 1]));
    assert_eq!(without_qos.get(Pkey(0x12)).unwrap().sl, Sl::ZERO);
}

#[test]
fn what_opensm_passes_over_is_a_warning() {
    let text = "a=1,ipob: 1=FULL;\nb=1:\nmgid=ff12:401b::1,mtu=5\nmgid=ff12::1, ALL;";
    let (read, warnings) = read_partitions(text.as_bytes()).unwrap();
    let expected = [(1, "ipob"), (1, "as limited"), (2, "one partition"), (3, "not created"), (4, "\"ALL\"")];
    assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
    for (warning, (line, words)) in warnings.iter().zip(expected) {
        assert!(warning.line == line && warning.text.contains(words), "{warning}");
    }
    assert_eq!((keys(&read, adapter(1)), read.groups().count()), (vec![0x7fff, 1], 1));
}

#[test]
fn bad_partitions_are_refused_with_line_cause_and_cure() {
    for (text, expected) in [
        (
            "a=1: ALL\nb=2: ALL;",
            "line 2: \"b\" is not a member; if it starts a partition, end the one of line 1",
        ),
        ("a=1: ALL\nb=2,ipoib: ALL;", "with a semicolon"),
        ("a=1 ALL;", "does not start a partition"),
        ("a=0x10000:;", "the P_Key is \"0x10000\"; give a number from 0 to 65535"),
        ("a=1: 0002c90300001234;", "a port GUID with its 0x"),
        ("a=1: 1=full 2=full;", "and then a comma"),
        ("a=1,mtu=4096:;", "give its code"),
        ("a=1: mgid=fe80::1;", "not a multicast GID"),
    ] {
        let error = read_partitions(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{text:?}: {error}");
    }
}

#[test]
fn public_files_are_read() {
    let Some(bytes) = shared("docker-qnibng-opensm.conf") else { return };
    let warnings = Config::read_options(&bytes).unwrap().warnings;
    let names: Vec<_> = warnings.iter().filter_map(|warning| warning.text.split(' ').next()).collect();
    assert_eq!(names, ["perfmgr", "perfmgr_sweep_time_s", "log_flags"]);
    let (read, _) = read_partitions(&shared("homelab-partitions.conf").unwrap()).unwrap();
    assert_eq!(keys(&read, adapter(1)), [0xffff, 0x8001, 0x8002, 0x8003, 0x9000]);
    assert_eq!(read.groups().count(), 5);
}

const WORDS: &[&str] = &[
    ":",
    ";",
    ",",
    "=",
    "\n",
    " ",
    "#",
    "0",
    "1",
    "0x7fff",
    "99999999999999999999",
    "-1",
    "\"",
    "é",
    "\x1b",
    "ALL",
    "full",
    "ipoib",
    "mgid=",
    "ff12:401b::1",
    "scope",
    "mtu",
    "a=2:",
    "\nlmc ",
    "\nqos_sl2vl ",
    "\nperfmgr ",
    "\nqos_vlarb_low ",
    "\nrouting_engine ",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_text_gives_a_result_or_a_harmless_message(words in vec(select(WORDS), 0..16), tail in vec(any::<u8>(), 0..3)) {
        let bytes = [words.concat().as_bytes(), &tail].concat();
        let results = [Config::read_options(&bytes).map(|it| it.warnings), read_partitions(&bytes).map(|it| it.1)];
        let in_section = |name: &str| [name.as_bytes(), b"\n", &bytes, b"\nend-", name.as_bytes()].concat();
        let policies = [bytes.clone(), in_section("qos-ulps"), in_section("qos-levels")];
        let policies = policies.map(|bytes| QosPolicy::read(&bytes).map(|it| it.1));
        for result in results.into_iter().chain(policies).chain([Roots::read(&bytes).map(|it| it.1)]) {
            let said = result.map_or_else(|error| error.to_string(), |all| all.iter().map(|it| &*it.text).collect());
            prop_assert!(!said.contains(char::is_control), "{:?}", said);
        }
    }

    #[test]
    fn a_port_has_what_the_last_rule_about_it_gives(
        rules in vec((1..4u16, 0..4u64, any::<bool>()), 1..12),
        gap in select(&["", " ", "\t", "\n", " # note\r\n"][..]),
    ) {
        let text = rules.iter().map(|&(key, guid, is_full)| {
            let member = if guid == 0 { "ALL".to_owned() } else { format!("{guid:#018x}") };
            format!("p{key}={key}:{gap}{member}{}{gap};{gap}", if is_full { "=full" } else { "" })
        });
        let read = partitions(&text.collect::<String>());
        for guid in 1..4 {
            let last = |key| rules.iter().rfind(|rule| rule.0 == key && [0, guid].contains(&rule.1));
            let held = (1..4).filter_map(last).map(|&(key, _, is_full)| key | u16::from(is_full) << 15);
            prop_assert_eq!(keys(&read, adapter(guid)), [0x7fff].into_iter().chain(held).collect::<Vec<_>>());
        }
    }
}
