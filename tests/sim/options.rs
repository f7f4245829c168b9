//! An option has an effect, or is refused.

use crate::support::desk::Desk;
use crate::support::printed::assert_has;

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("hosts", "a node1 node9 64K\n");
    desk.write("ranks", "a 0 1 64K\nb 2 3 64K after=a delay=5\n");
    desk
}

#[test]
fn an_option_that_would_change_nothing_is_refused() {
    let desk = desk();
    for (options, phrase) in [
        ("-t alltoall --seed 2", "seed would have no effect, since nothing in this traffic"),
        ("-t ranks --seed 2", "seed would have no effect"),
        ("-t hosts --ranks 2", "ranks would have no effect, since the traffic names hosts"),
        ("-t hosts --rails 1", "rails would have no effect"),
        ("-t pair:node1,node2 --placement random", "placement would have no effect"),
        ("-t pair:node1,node2 --hosts node[3-4]", "hosts would have no effect"),
        ("--engine updn --vls 2", "vls would have no effect"),
        ("--slot gen3x8 --set slot-gbps=10", "slot would have no effect, since slot-gbps"),
        ("--hardware infinipath-htx --set max-payload=128", "max-payload would have no effect"),
        ("-t uniform --set ack-every=1", "ack-every would have no effect"),
        ("--set compute-scale=0", "compute-scale would have no effect"),
        ("--set sl2vl=1", "sl2vl would have no effect"),
        ("--set vlarb-low=0:9", "vlarb-low would have no effect"),
        ("-t ranks --set high-limit=4", "high-limit would have no effect"),
        ("--set cc-limit=9", "without --congestion-control"),
        ("--mtu 1K --set mtu=2K", "mtu is given twice"),
        ("--set buffer=64K --set BUFFER=1M", "buffer is given twice"),
        ("--threads 2", "--threads would have no effect"),
    ] {
        for command in ["sim", "sweep --out kept"] {
            assert_has(&desk.run(&format!("softib {command} {options}")).code(2).stderr, &[phrase]);
        }
    }
    for (options, phrase) in [
        ("-t shift --vary seed=1..3", "seed would have no effect"),
        ("--size 1K --vary size=2K,4K", "size is given twice"),
        ("-t shift --vary traffic=pair,alltoall", "traffic is given twice"),
        ("--shard 1/2 --json", "cannot be used with '--json'"),
    ] {
        assert_has(&desk.run(&format!("softib sweep --out kept {options}")).code(2).stderr, &[phrase]);
    }
    assert!(!desk.path("kept").exists());
}

#[test]
fn the_same_options_are_taken_where_they_change_the_result() {
    let desk = desk();
    for (base, option) in [
        ("sim --size 64K -t shift --placement random --json", "--seed 2"),
        ("sim --size 1K -t pair --report -", "--seed 2"),
        ("sim -t ranks --json", "--placement random"),
        ("sim -t ranks --json", "--set compute-scale=0"),
        ("sim -t hosts --json", "--hosts node[3-4]"),
        ("sim -t pair:0,node9 --json", "--hosts node[10-11]"),
        ("sim -t incast --congestion-control --json", "--set cc-limit=1"),
        ("sweep -t incast --vary congestion-control=off,on", "--set cc-limit=1"),
        ("sweep --size 1K --messages 9 --vary traffic=shift,uniform", "--seed 2"),
        ("sweep torus:dims=5x5 --size 64K --vary engine=updn,dor", "--vls 4"),
    ] {
        let printed = |more: &str| desk.run(format!("softib {base} {more}").trim_end()).success().stdout;
        assert_ne!(printed(option), printed(""), "{base} {option}");
    }
}
