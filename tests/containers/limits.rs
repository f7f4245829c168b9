//! Stock programs pass with no settings, whatever a container lacks.

use crate::containers::container::{Container, STRICT, assert_stock_passed};
use crate::support::run;

const STOCK: &str = "softib run --require-traffic --allow unsent-requests -- stock.sh";

macro_rules! stock_programs_pass {
    ($($name:ident: $limits:literal,)*) => {$(
        #[test]
        fn $name() {
            assert_stock_passed(&Container::with($limits).script(STOCK));
        }
    )*};
}

stock_programs_pass! {
    with_small_resources: "small_shm small_lock_limit few_descriptors",
    with_no_home_and_no_name: "no_home nameless_user",
    where_every_folder_is_noexec: "noexec runtime_dir",
    with_a_noexec_tmp_and_no_shm: "noexec no_shm",
    where_only_shm_is_writable: "noexec small_shm read_only_root read_only_tmp",
    with_long_paths: "long_paths",
    with_spaces_and_colons_in_paths: "odd_paths",
}

#[test]
fn under_every_limit_at_once() {
    let script =
        format!("test $(ulimit -Hn) = 1024; test $(ulimit -Hl) = 8192; test $(id -u) = 54321; {STOCK}");
    assert_stock_passed(&Container::with_every_limit().script(&script));
}

#[test]
fn a_fabric_that_stays_serves_exec_env_and_the_remote_shell() {
    let script = r#"softib up
        softib exec node2 -- hostname
        softib env node3 | tr '\n' '\0' | xargs -0 sh -c 'exec env -i "$@" hostname' sh
        softib exec node1 -- sh -c '$OMPI_MCA_plm_rsh_agent node4 softib-rsh node5 hostname'
        softib run --on node6 -- softib exec --name default node7 -- hostname
        softib doctor >/dev/null
        softib down"#;
    for container in [Container::with(STRICT), Container::with_every_limit()] {
        let output = container.script(script);
        assert_eq!(output.stdout, "node2\nnode3\nnode5\nnode7\n", "{output}");
    }
}

#[test]
fn what_stands_in_for_a_noexec_folder_is_private_and_goes_with_the_daemon() {
    let script = r#"umask 0; softib up
        library=$(softib env node1 | sed -n 's/^LD_PRELOAD=//p')
        stat -L -c %a /tmp/softib-* /tmp/softib-*/default "$library"
        daemon=$(softib status --json | sed 's/.*"pid": *\([0-9]*\).*/\1/')
        kill -9 "$daemon"
        while test -e "$library"; do sleep 0.01; done
        while softib status 2>/dev/null || test -e /tmp/softib-0; do sleep 0.01; done"#;
    assert_eq!(Container::with("noexec").script(script).stdout, "700\n700\n600\n");
}

#[test]
fn a_library_that_is_out_of_reach_is_an_error() {
    let script =
        "softib run -- env -u LD_PRELOAD unshare --pid --fork --mount-proc softib exec node2 -- echo ran";
    let output = run(&mut Container::with("noexec").command(&["sh", "-c", script])).code(2);
    assert!(output.stdout.is_empty() && output.stderr.contains("noexec"), "{output}");
}

#[test]
fn with_nowhere_to_write_it_says_what_to_do() {
    let container = Container::with("read_only_root read_only_tmp read_only_shm");
    let output = run(&mut container.command(&["softib", "run", "--", "true"])).code(2);
    assert!(output.stderr.contains("tmpfs") && output.stderr.contains("SOFTIB_RUNTIME_DIR"), "{output}");
}
