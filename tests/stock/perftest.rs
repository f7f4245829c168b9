//! perftest's eight programs, with `-a`, `-b`, `-q`, `-e` and `-c` wherever perftest allows them.

use crate::stock::testbed::{CLIENT, Condition, SERVER, Testbed, across_the_spine};
use crate::support::pair::Server;
use crate::support::report::perftest_rows;

under_each_condition!(send_lat, passes_with_each_option(Verb::Send, Measure::Latency));
under_each_condition!(send_bw, passes_with_each_option(Verb::Send, Measure::Bandwidth));
under_each_condition!(write_lat, passes_with_each_option(Verb::Write, Measure::Latency));
under_each_condition!(write_bw, passes_with_each_option(Verb::Write, Measure::Bandwidth));
under_each_condition!(read_lat, passes_with_each_option(Verb::Read, Measure::Latency));
under_each_condition!(read_bw, passes_with_each_option(Verb::Read, Measure::Bandwidth));
under_each_condition!(atomic_lat, passes_with_each_option(Verb::Atomic, Measure::Latency));
under_each_condition!(atomic_bw, passes_with_each_option(Verb::Atomic, Measure::Bandwidth));

/// The MTU of the default fabric, which bounds a UD message.
const MTU: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Send,
    Write,
    Read,
    Atomic,
}

#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Latency,
    Bandwidth,
}

fn passes_with_each_option(condition: Condition, verb: Verb, measure: Measure) {
    let connections: &[&str] = match verb {
        Verb::Send => &["RC", "UC", "UD"],
        Verb::Write => &["RC", "UC"],
        Verb::Read | Verb::Atomic => &["RC"],
    };
    let options = [
        ("-a", verb != Verb::Atomic),
        ("-b", measure == Measure::Bandwidth),
        ("-q 2", measure == Measure::Bandwidth),
        ("-e", verb != Verb::Write),
    ];
    let allowed: Vec<_> = options.iter().filter(|(_, allowed)| *allowed).map(|(option, _)| *option).collect();

    let testbed = Testbed::up(condition);
    for connection in connections {
        let case = |options: &[&'static str]| Case { verb, measure, connection, options: options.to_vec() };
        // Each option alone runs once. Each program also runs once with nothing but softib added to it.
        let is_plain = condition == Condition::CurrentUser;
        case(&[]).run(&testbed, is_plain && *connection == "RC");
        for option in allowed.iter().filter(|_| is_plain) {
            case(&[option]).run(&testbed, false);
        }
        if allowed.len() > 1 || !is_plain {
            case(&allowed).run(&testbed, false);
        }
    }
}

#[test]
fn other_common_options_pass() {
    use {Measure::*, Verb::*};
    let testbed = Testbed::up(Condition::CurrentUser);
    for (verb, measure, connection, option) in [
        (Send, Bandwidth, "RC", "--use-srq"),
        (Send, Bandwidth, "UD", "-x 0"),
        (Send, Bandwidth, "RC", "-l 10"),
        (Write, Bandwidth, "RC", "-l 10"),
        (Write, Bandwidth, "RC", "-m 256"),
        (Write, Bandwidth, "RC", "--use_old_post_send"),
        (Write, Latency, "RC", "-I 0"),
        (Read, Bandwidth, "RC", "-o 1"),
        (Send, Latency, "UD", "--odp"),
        (Write, Bandwidth, "RC", "--odp"),
        (Read, Bandwidth, "RC", "--odp"),
        (Atomic, Latency, "RC", "-A CMP_AND_SWAP"),
    ] {
        Case { verb, measure, connection, options: vec![option] }.run(&testbed, false);
    }
}

struct Case {
    verb: Verb,
    measure: Measure,
    connection: &'static str,
    options: Vec<&'static str>,
}

impl Case {
    fn has(&self, option: &str) -> bool {
        self.options.contains(&option)
    }

    /// Enough to wrap the send queue, but few where messages grow to 8 MiB.
    fn iterations(&self) -> u64 {
        if self.has("-a") { 5 } else { 200 }
    }

    fn sizes(&self) -> Vec<u64> {
        let largest = if self.connection == "UD" { MTU } else { 8 << 20 };
        match (self.verb, self.measure) {
            _ if self.has("-a") => (1..=largest.ilog2()).map(|power| 1 << power).collect(),
            (Verb::Atomic, _) => vec![8],
            (_, Measure::Latency) => vec![2],
            (_, Measure::Bandwidth) => vec![largest.min(65_536)],
        }
    }

    fn command_line(&self) -> String {
        let verb = format!("{:?}", self.verb).to_lowercase();
        let measure = if self.measure == Measure::Latency { "lat" } else { "bw" };
        let Self { connection, options, .. } = self;
        // Without -F, perftest gives up if a busy machine disturbs the calibration of its clock.
        format!("ib_{verb}_{measure} -F -n {} -c {connection} {}", self.iterations(), options.join(" "))
    }

    /// The bytes of payload that go to the server and to the client.
    fn payload(&self) -> (u64, u64) {
        let queue_pairs = if self.has("-q 2") { 2 } else { 1 };
        let bytes = self.sizes().iter().sum::<u64>() * self.iterations() * queue_pairs;
        match (self.verb, self.measure) {
            _ if self.has("-b") => (bytes, bytes),
            (Verb::Atomic, _) | (Verb::Send | Verb::Write, Measure::Latency) => (bytes, bytes),
            (Verb::Send | Verb::Write, Measure::Bandwidth) => (bytes, 0),
            (Verb::Read, _) => (0, bytes),
        }
    }

    fn run(&self, testbed: &Testbed, real_clock: bool) {
        let line = self.command_line();
        let words: Vec<_> = line.split_whitespace().collect();
        let [mut server, mut client] = [SERVER, CLIENT].map(|host| testbed.on(host, &words));
        if !real_clock {
            testbed.hasten_clock(&mut server);
            testbed.hasten_clock(&mut client);
        }

        let before = testbed.counters();
        let report = Server::start(&mut server).serve(&mut client).client;
        let sizes: Vec<_> = perftest_rows(&report.stdout).iter().map(|row| row[0] as u64).collect();
        assert_eq!(sizes, self.sizes(), "{report}");
        let (to_server, to_client) = self.payload();
        testbed.counters().since(&before).assert_carried(&across_the_spine(to_server, to_client), &line);
    }
}
