//! `softib hosts`, `env`, `status` and `counters`.

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use serde_json::json;
use softib_control::command::Status;
use softib_daemon::processes::RUN_VARIABLE;
use softib_fabric::Mode;
use softib_wire::roce::LinkLayer;

use crate::console::print;
use crate::environment;
use crate::fabric::Running;

pub fn hosts(names: Vec<String>) -> Result<()> {
    print(String::from_iter(names.into_iter().map(|host| host + "\n")))
}

pub fn variables(fabric: &Running, host: &str, wants_ssh: bool) -> Result<()> {
    let host = fabric.prepare_host(host)?;
    let changes = environment::on_host(fabric, &host, &env::vars_os().collect(), &[], wants_ssh);
    let mut lines = Vec::new();
    let sysfs = (environment::SYSFS_VARIABLE.into(), Some(fabric.export_sysfs(&host)?.into()));
    // A process that has the mark of the `run` that we are in ends with that run.
    let run = (RUN_VARIABLE.into(), env::var_os(RUN_VARIABLE));
    for (name, value) in changes.into_iter().chain([sysfs, run]) {
        let Some(value) = value.map(OsString::into_vec) else { continue };
        ensure!(!value.contains(&b'\n'), "{name} has a line break in it, and so cannot be printed on a line");
        lines.extend([name.as_bytes(), b"=", &value, b"\n"].concat());
    }
    print(lines)
}

pub fn summary(name: &str, status: &Status) -> String {
    let Status { hosts, adapters, switches, links, .. } = status;
    let subnet = match (&status.engine, status.subnet_up) {
        (Some(engine), true) if engine == "file" => "up, on the tables that were given".to_owned(),
        (Some(engine), true) => format!("up, routed by {engine}"),
        (None, true) => "up".to_owned(),
        (_, false) => "down".to_owned(),
    };
    let routers =
        if status.routers == 0 { String::new() } else { softib_plan::count(status.routers, "router") + ", " };
    let kind = if status.link_layer == LinkLayer::Ethernet { "RoCE adapters" } else { "adapters" };
    let mode = match status.mode {
        Mode::Lenient => "; lenient".to_owned(),
        Mode::Default => String::new(),
        Mode::Strict => format!("; strict, with seed {}", status.seed),
    };
    format!(
        "fabric '{name}': {hosts} hosts, {adapters} {kind}, {switches} switches, {routers}{links} links; the subnet is {subnet}{mode}"
    )
}

pub fn status(fabric: &Running, as_json: bool) -> Result<()> {
    let status = fabric.status()?;
    let text = if as_json {
        let mut object = serde_json::to_value(&status)?;
        object["name"] = json!(fabric.name);
        object["directory"] = json!(fabric.directory().to_string_lossy());
        object.to_string()
    } else {
        let (open, pid, directory) = (status.open_devices, status.pid, fabric.directory());
        let hazards = match status.hazards {
            0 => String::new(),
            count => format!("\nhazards: {count}, as `softib log --level hazard` shows"),
        };
        format!(
            "{}{}\nopen devices: {open}{hazards}\ndaemon: pid {pid}, in {}",
            summary(&fabric.name, &status),
            if status.has_faults { "\nparts of it are broken, as `softib faults` shows" } else { "" },
            directory.display()
        )
    };
    print(text + "\n")
}

pub fn counters(fabric: &Running, as_json: bool) -> Result<()> {
    let ports = fabric.counters()?;
    if as_json {
        return print(format!("{}\n", json!({ "ports": ports })));
    }
    let width = ports.iter().map(|port| port.node.chars().count()).max().unwrap_or(0).max("NODE".len());
    let row = |node: &str, [port, sent, received, packets_out, packets_in, dropped]: [&dyn Display; 6]| {
        format!(
            "{node:width$} {port:>4} {sent:>15} {received:>15} {packets_out:>12} {packets_in:>12} {dropped:>8}\n"
        )
    };
    let mut text =
        row("NODE", [&"PORT", &"BYTES OUT", &"BYTES IN", &"PACKETS OUT", &"PACKETS IN", &"DROPPED"]);
    for port in &ports {
        let dropped = port.xmit_discards + port.rcv_errors + port.rcv_switch_relay_errors;
        text += &row(
            &port.node,
            [&port.port, &port.xmit_bytes, &port.rcv_bytes, &port.xmit_packets, &port.rcv_packets, &dropped],
        );
    }
    print(text)
}
