//! `softib doctor`: what this machine lacks, and how to get it.

mod guests;
mod machine;
mod packages;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

pub use self::trial::be_probe;
use crate::console::answer;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Programs run, but some will not, or will be slower.
    Note,
    /// No program can run.
    Missing,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    verdict: Verdict,
    found: String,
    remedy: Option<String>,
}

impl Check {
    fn ok(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Ok, found: found.into(), remedy: None }
    }

    fn note(name: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Note, found: found.into(), remedy: Some(remedy.into()) }
    }

    fn missing(name: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { verdict: Verdict::Missing, ..Self::note(name, found, remedy) }
    }
}

pub fn run(as_json: bool) -> Result<ExitCode> {
    let checks: Vec<_> = [trial::checks(), packages::checks(), machine::checks(), guests::checks()]
        .into_iter()
        .flatten()
        .collect();
    let is_ready = checks.iter().all(|check| check.verdict != Verdict::Missing);
    answer(
        &json!({ "ready": is_ready, "checks": checks }),
        as_json,
        || describe(&checks, is_ready),
        !is_ready,
    )
}

fn describe(checks: &[Check], is_ready: bool) -> String {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for Check { name, verdict, found, remedy } in checks {
        let verdict = match verdict {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Missing => "MISSING",
        };
        text += &format!("{verdict:7} {name:width$}  {found}\n");
        text.extend(remedy.iter().map(|remedy| format!("{:7} {:width$}  -> {remedy}\n", "", "")));
    }
    let summary = if is_ready { "can" } else { "cannot yet" };
    text + &format!("\nThis machine {summary} run RDMA programs on softib.\n")
}
