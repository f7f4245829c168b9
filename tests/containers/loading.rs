//! What the library brings into a program that uses no RDMA. `make bench` times it.

use crate::support::{Fabric, command, run};

fn libraries(maps: &str) -> Vec<&str> {
    let mut names: Vec<_> =
        maps.lines().filter_map(|line| line.rsplit_once('/')).map(|(_, name)| name).collect();
    names.retain(|name| name.contains(".so"));
    names.sort_unstable();
    names.dedup();
    names
}

#[test]
fn no_other_library_comes_with_ours() {
    let off = run(command("cat").arg("/proc/self/maps")).success().stdout;
    let on = Fabric::up(&[]).run("node1", &["cat", "/proc/self/maps"]).success().stdout;
    let mut added = libraries(&on);
    added.retain(|name| !libraries(&off).contains(name));
    assert_eq!(added, ["libsoftib.so"]);
}

#[test]
fn a_programs_own_exceptions_do_not_pass_through_our_unwinder() {
    let exported = Fabric::up(&[]).run("node1", &["sh", "-c", "nm --dynamic $LD_PRELOAD"]).success().stdout;
    assert!(exported.contains(" T openat") && !exported.contains("_Unwind_"), "{exported}");
}
