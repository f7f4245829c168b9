//! `softib man-pages` and `softib completions`, which are made from the command line's definition.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use softib_route::Engine;

use crate::arguments::Arguments;

pub fn write_pages(folder: &Path) -> Result<()> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(folder)
        .and_then(|()| write_page(&command, folder))
        .with_context(|| format!("cannot write the pages to {}", folder.display()))
}

/// Writes the pages of a command and its subcommands. clap_mangen's own walk would give the subcommand's name as each
/// page's source.
fn write_page(command: &Command, folder: &Path) -> io::Result<()> {
    public(command).try_for_each(|inner| write_page(inner, folder))?;
    Man::new(command.clone())
        .source(concat!("softib ", env!("CARGO_PKG_VERSION")))
        .generate_to(folder)
        .map(drop)
}

fn public(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

pub fn print_completions(shell: Shell) -> Result<()> {
    // clap_complete would offer hidden commands too, and would panic on a closed pipe.
    let (all, mut script) = (Arguments::command(), Vec::new());
    let offer_engines = |option: Arg| {
        if option.get_id() == "engine" { option.value_parser(Engine::ALL.map(Engine::name)) } else { option }
    };
    let public = public(&all).map(|command| command.clone().mut_args(offer_engines));
    let mut command = Command::new("softib")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(public);
    clap_complete::generate(shell, &mut command, "softib", &mut script);
    crate::console::print(script)
}
