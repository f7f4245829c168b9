//! `softib-rsh`, as launchers and scripts call it.

use std::fs::File;
use std::process::Command;

use crate::support::{Fabric, Process, command, file_of, run};

pub fn address_of(fabric: &Fabric, host: &str) -> String {
    fabric.run(host, &["hostname", "-i"]).success().stdout.split_whitespace().next().unwrap().to_owned()
}

fn rsh(fabric: &Fabric, words: &[&str]) -> Command {
    let mut command = fabric.on("node2", &["softib-rsh"]);
    command.args(words);
    command
}

#[test]
fn a_host_is_named_as_ssh_allows() {
    let fabric = Fabric::up(&[]);
    for (name, host) in [
        ("node9", "node9"),
        ("me@NODE9", "node9"),
        ("node9-ib0", "node9"),
        (&address_of(&fabric, "node9"), "node9"),
        ("localhost", "node2"),
    ] {
        let output = run(&mut rsh(&fabric, &["-x", "-o", "BatchMode=yes", name, "hostname"])).success();
        assert_eq!(output.stdout.trim(), host, "{name}");
    }
}

#[test]
fn the_command_keeps_its_surroundings_and_gives_its_status() {
    let fabric = Fabric::up(&[]);
    let input = file_of("typed\n");
    for (option, read) in [("-x", "typed\n"), ("-n", "")] {
        let mut command = rsh(&fabric, &["node9", option, "echo", "$UCX_TLS;", "pwd; cat; exit 7"]);
        command.env("UCX_TLS", "rc").current_dir("/usr");
        let output = Process::spawn_with_stdin(&mut command, File::open(&input).unwrap()).wait().code(7);
        assert_eq!(output.stdout, format!("rc\n/usr\n{read}"));
    }
}

#[test]
fn what_it_cannot_do_is_refused_with_sshs_status() {
    let fabric = Fabric::up(&[]);
    for (words, why) in [
        (&["node99", "true"][..], "no host named `node99`"),
        (&["$(echo node1)", "true"], "no host named `$(echo node1)`"),
        (&["-L", "1:node1:1", "node1"], "cannot do what -L asks"),
        (&[], "usage: softib-rsh"),
    ] {
        let output = run(&mut rsh(&fabric, words)).code(255);
        assert!(output.stderr.contains(why), "{output}");
    }
    let agent = fabric.runtime_dir().join(fabric.name()).join("bin/softib-rsh");
    assert!(run(command(agent).arg("node1")).code(255).stderr.contains("only on a host"));
}

#[test]
fn the_users_ssh_is_left_alone() {
    let look = ["-c", "command -v ssh; command -v rsh; true"];
    let on_host = run(Fabric::up(&[]).on("node1", &["sh"]).args(look)).success();
    assert_eq!(on_host.stdout, run(command("sh").args(look)).stdout);
}

#[test]
fn env_leads_away_from_a_host_that_a_remote_shell_reached() {
    let fabric = Fabric::up(&[]);
    let script = format!("softib-rsh node3 'env $({} env node2) hostname'", crate::support::SOFTIB);
    assert_eq!(fabric.says("node1", &script), "node2");
}
