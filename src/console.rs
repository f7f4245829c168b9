//! Standard output and standard error. A reader that closes its pipe early changes neither the work nor the exit
//! status.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

/// Writes a line to standard error, which may be closed.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "softib: {text}");
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
}

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    unless_unread(io::stdout().write_all(bytes.as_ref())).context("cannot write to standard output")
}

/// Prints an answer in the form that was asked for. The status says whether it is bad.
pub fn answer(
    value: &impl Serialize,
    as_json: bool,
    text: impl FnOnce() -> String,
    is_bad: bool,
) -> Result<ExitCode> {
    print(if as_json { serde_json::to_string(value)? + "\n" } else { text() })?;
    Ok(ExitCode::from(u8::from(is_bad)))
}

/// Turns a broken pipe into success, and passes any other result through.
pub fn unless_unread(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
