//! `softib man-pages` and `softib completions`, which are made from the command line's definition.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;

pub fn write_pages(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .with_context(|| format!("cannot write the pages to {}", folder.display()))
}

pub fn print_completions(shell: Shell) -> Result<()> {
    // The library would offer hidden commands too, and would panic on a closed pipe.
    let (all, mut script) = (Arguments::command(), Vec::new());
    let public = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("softib")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(public);
    clap_complete::generate(shell, &mut command, "softib", &mut script);
    crate::console::print(script)
}
