//! What being on a host costs programs that use no RDMA.

use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::startup::seconds;
use crate::support::{Fabric, command, run};
use crate::table::{Better, Row, Unit};

/// More than elsewhere, since the difference is near the machine's noise.
const ROUNDS: usize = 31;
const SOURCES: usize = 25;

pub const NAMES: [&str; 3] = ["bystander_build", "bystander_find", "bystander_spawn"];

pub fn rows(chosen: impl Fn(&str) -> bool) -> Vec<Row> {
    let project = small_project();
    let works = [
        ("make, 25 small C files", "exec make --silent --always-make", Some([1.05, 1.05])),
        ("find /usr -size 0", "find /usr -size 0 2>&1 || true", Some([1.05, 1.05])),
        ("300 starts of /bin/true", "for _ in $(seq 300); do /bin/true; done", None),
    ];
    let works = NAMES.into_iter().zip(works).filter(|(name, _)| chosen(name));
    works.map(|(_, (what, script, targets))| measure(&project, what, script, targets)).collect()
}

fn measure(project: &TempDir, what: &str, script: &str, targets: Option<[f64; 2]>) -> Row {
    let fabric = Fabric::up(&[]);
    let variables = run(&mut fabric.softib(&["env", "node1"])).success().stdout;
    let shell = |script: &str| {
        let mut shell = command("/bin/sh");
        // Cargo's own would make the loader search the build folder, and dilute the cost.
        shell.args(["-c", script]).current_dir(project).env_remove("LD_LIBRARY_PATH").env_remove("MAKEFLAGS");
        shell
    };
    let on_host = |mut shell: Command| {
        shell.envs(variables.lines().filter_map(|line| line.split_once('=')));
        shell
    };
    assert_eq!(run(&mut on_host(shell("hostname"))).success().stdout, "node1\n");

    let time = |mut shell: Command| seconds(shell.stdout(Stdio::null()));
    let round = |round: usize| match round % 2 {
        0 => (time(on_host(shell(script))), time(shell(script))),
        _ => {
            let off = time(shell(script));
            (time(on_host(shell(script))), off)
        }
    };
    // The first fills the caches.
    let rounds = Vec::from_iter((0..=ROUNDS).map(round)).split_off(1);
    Row {
        ours: what.to_owned(),
        beside: "off a host",
        unit: Unit::Seconds,
        better: Better::Lower,
        targets,
        rounds,
    }
}

/// Each file takes three processes and little work, which is the worst that a build gets.
fn small_project() -> TempDir {
    let project = TempDir::new().unwrap();
    for number in 0..SOURCES {
        let source = format!("#include <stdio.h>\nvoid say_{number}(void) {{ puts(\"{number}\"); }}\n");
        fs::write(project.path().join(format!("{number}.c")), source).unwrap();
    }
    let rules = "all.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(AR) rcs $@ $^\n";
    fs::write(project.path().join("Makefile"), rules).unwrap();
    project
}
