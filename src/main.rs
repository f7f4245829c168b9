//! The `softib` command.

mod arguments;
mod capture;
mod console;
mod doctor;
mod environment;
mod fabric;
mod faults;
mod gate;
mod gateway;
mod launch;
mod local_port;
mod log;
mod manual;
mod output;
mod path;
mod plan;
mod policy;
mod program;
mod remote_shell;
mod report;
mod run;
mod sim;
mod sm;
mod source;
mod vm;
mod watch;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use signal_hook::consts::SIGXFSZ;

use crate::arguments::{Arguments, Command};
use crate::console::tell;
use crate::fabric::Running;
use crate::program::Program;

/// The exit status for a request that could not be carried out.
const CANNOT: u8 = 2;

fn main() -> ExitCode {
    if remote_shell::is_called() {
        return remote_shell::run();
    }
    let outcome = match softib_vm::init::is_called() {
        true => softib_vm::init::run().map(|()| ExitCode::SUCCESS),
        false => dispatch(Arguments::parse()),
    };
    outcome.unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::from(CANNOT)
    })
}

/// Catches SIGXFSZ, so that a write past `ulimit -f` fails, and is reported like any other. Ignoring the signal would
/// do that too, but the commands that we start would inherit it.
fn survive_the_file_size_limit() -> io::Result<()> {
    if !softib_sys::process::ignores(SIGXFSZ) {
        signal_hook::flag::register(SIGXFSZ, Default::default())?;
    }
    Ok(())
}

fn dispatch(arguments: Arguments) -> Result<ExitCode> {
    arguments.check_name()?;
    survive_the_file_size_limit()?;
    let (name, is_named) = (arguments.fabric_name(), arguments.names_fabric());
    match arguments.command {
        Command::Run(options) => return run::run(arguments.name, options),
        Command::Sm(options) => {
            if is_named {
                environment::require_host_of(&name?, "sm")?;
            }
            return sm::run(options);
        }
        Command::Check(options) => return plan::check::run(options),
        Command::Route(options) => return plan::route::run(options),
        Command::Design(options) => return plan::design::run(options),
        Command::Pcie(options) => return plan::pcie::run(options),
        Command::Sim(options) => return sim::run(*options),
        Command::Sweep(options) => return sim::sweep::run(*options),
        Command::Merge(options) => return sim::sweep::merge(options),
        Command::Export(options) => plan::export::run(options)?,
        Command::Daemon(options) => return Ok(launch::be_daemon(&name?, options)),
        Command::Driver => softib_netdev::serve(io::stdin().as_fd().try_clone_to_owned()?)?,
        Command::Sdp => softib_sdp_driver::serve(io::stdin().as_fd().try_clone_to_owned()?)?,
        Command::Up { fabric, setup } => {
            source::require_one_stdin(
                setup.tables.iter().map(|path| path.as_os_str()).chain(fabric.as_deref()),
            )?;
            let (fabric, _) = launch::start(&name?, fabric.as_deref(), &setup, launch::Lifetime::UntilDown)?;
            tell(report::summary(&fabric.name, &fabric.status()?));
        }
        Command::Exec { host, ssh, command } => {
            let fabric = Running::find(&name?)?;
            let host = fabric.prepare_host(&host)?;
            let program = Program::check(command, host.has_namespaces)?.with_ssh(ssh);
            return Err(program.on_host(&fabric, &host)?.exec()).with_context(|| program.cannot_start());
        }
        Command::Vm(options) => return vm::run(&Running::find(&name?)?, options),
        Command::Gateway(options) => gateway::run(&Running::find(&name?)?, options)?,
        Command::Doctor { json } => return doctor::run(json),
        Command::Completions { shell } => manual::print_completions(shell)?,
        Command::ManPages { folder } => manual::write_pages(&folder)?,
        Command::Probe => return Ok(doctor::be_probe()),
        Command::Env { host, ssh } => report::variables(&Running::find(&name?)?, &host, ssh)?,
        Command::Hosts { fabric: None, names } => {
            ensure!(names.path().is_none(), "a running fabric keeps its names; give --node-name-map to `up`");
            report::hosts(Running::find(&name?)?.hosts()?)?;
        }
        Command::Hosts { fabric, names } => {
            let topology = source::load(fabric.as_deref(), source::Wanted::Cabling, &names.read()?)?.topology;
            report::hosts(softib_topo::Hosts::of(&topology).iter().map(|host| host.name.clone()).collect())?;
        }
        Command::Status { json } => report::status(&Running::find(&name?)?, json)?,
        Command::Counters { json } => report::counters(&Running::find(&name?)?, json)?,
        Command::Log(options) => log::print(&Running::find(&name?)?, &options)?,
        Command::Fault(fault) => faults::apply(&Running::find(&name?)?, fault)?,
        Command::Scenario(options) => faults::play(&Running::find(&name?)?, options)?,
        Command::Faults { json } => faults::list(&Running::find(&name?)?, json)?,
        Command::Path { from, to, json } => return path::show(&Running::find(&name?)?, from, to, json),
        Command::Capture(options) => capture::run(Running::find(&name?)?, options)?,
        Command::Watch(options) => watch::run(&name?, is_named, options)?,
        Command::Down => Running::find(&name?)?.stop(),
    }
    Ok(ExitCode::SUCCESS)
}
