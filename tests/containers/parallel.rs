//! Runs that use the same ports at the same time do not meet.

use crate::containers::container::Container;
use crate::support::compile;

const RUNS: usize = 32;

/// No run asks until all listen, and none ends until all have asked. A last one has no server.
const SCRIPT: &str = r#"cd /run; mkdir meeting; cd meeting
    count() { while [ "$(ls | grep -c "^$1")" -lt $RUNS ]; do ! test -e failed || exit 1; sleep 0.05; done; }
    mkfifo ask end; exec 3<>ask 4<>end
    for run in $(seq $RUNS); do
        softib run --require-traffic -- sh -ec '
            softib exec node9 -- meeting serve $0 |
                { read _ && : >listens$0 && read _ <ask && meeting ask >answer$0 && : >asked$0 || : >failed; } &
            read _ <end' $run || : >failed &
    done
    count listens
    softib run -- meeting knock
    seq $RUNS >&3; count asked
    seq $RUNS >&4; wait
    test ! -e failed
    for run in $(seq $RUNS); do echo $(cat answer$run); done
    cd /; rm -r /run/meeting"#;

#[test]
fn thirty_two_runs_use_the_same_ports_and_each_reaches_its_own_server() {
    let program = compile("meeting", &["containers/c/meeting.c"], &["-lrdmacm", "-libverbs", "-pthread"]);
    let container = Container::with("few_descriptors small_shm").holding(program);
    let output = container.script(&format!("RUNS={RUNS}; {SCRIPT}"));
    let answers = (1..=RUNS).map(|run| vec![run.to_string(); 6].join(" ") + "\n");
    assert_eq!(output.stdout, "Connection refused\n".repeat(4) + &String::from_iter(answers), "{output}");
}
