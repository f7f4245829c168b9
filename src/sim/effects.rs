//! Refuses options that would change nothing, so that nobody takes a result for one that used them.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use softib_sim::model::Hardware;
use softib_sim::traffic::{Order, Pattern};

use super::inputs::Inputs;
use super::job::{Job, Setup};
use crate::plan::ONE_VL;

/// What a command is about to simulate.
pub struct Work<'a> {
    pub setup: &'a Setup,
    /// The names that a sweep varies.
    pub varied: Vec<&'a str>,
    pub jobs: &'a [&'a Job],
    pub inputs: &'a Inputs,
    /// A report adds random traffic between the ranks, for its plot of latency against load.
    pub has_report: bool,
}

impl Work<'_> {
    /// Fails if an option would have no effect. In a sweep, it is enough that an option matters at some points.
    pub fn require_effects(&self) -> Result<()> {
        let (given, mut seen) = (self.setup.given(), HashSet::new());
        for name in given.iter().map(|(name, _)| name.as_str()).chain(self.varied.iter().copied()) {
            ensure!(seen.insert(name), "{name} is given twice, and one would have no effect; give it once");
            let reasons = self.jobs.iter().map(|job| self.why_no_effect(name, job));
            if let Some([why, ..]) = reasons.collect::<Option<Vec<_>>>().as_deref() {
                bail!("{name} would have no effect, since {why}; leave it out");
            }
        }
        let is_one = self.jobs.len() * self.inputs.names.len() == 1;
        ensure!(
            !is_one || self.setup.threads.is_none_or(|threads| threads.get() == 1),
            "--threads would have no effect, since one simulation runs on one thread; leave it out"
        );
        Ok(())
    }

    fn why_no_effect(&self, name: &str, job: &Job) -> Option<&'static str> {
        let (model, pattern) = (&job.model, Pattern::parse(&job.traffic).transpose().ok()?);
        let uses_ranks = || {
            self.has_report
                || pattern.as_ref().map_or_else(|| self.inputs.names_ranks(job), Pattern::uses_ranks)
        };
        let is_random = || {
            let has_random_ranks = job.placement.order == Order::Random && uses_ranks();
            self.has_report || has_random_ranks || pattern.as_ref().is_some_and(Pattern::is_random)
        };
        let has_weights = !model.low_priority.is_empty() || !model.high_priority.is_empty();
        let is_infinipath =
            matches!(model.hardware, Some(Hardware::InfiniPathHtx | Hardware::InfiniPathPcie));
        Some(match name {
            "seed" if !is_random() => "nothing in this traffic or its placement is random",
            "ranks" | "rails" | "placement" if !uses_ranks() => "the traffic names hosts, and not ranks",
            "hosts" if pattern.is_some() && !uses_ranks() => "the pattern names its own hosts",
            "vls" if job.vls > Some(1) && !job.engine.unwrap_or_default().can_use_vls() => ONE_VL,
            "slot" | "max-payload" if model.slot_gbps.is_some() => "slot-gbps takes its place",
            "max-payload" if is_infinipath && model.slot.is_none() => {
                "InfiniPath's rate is fixed unless a slot is given"
            }
            "ack-every" if matches!(pattern, Some(Pattern::Uniform(_))) => {
                "uniform traffic is not acknowledged"
            }
            "compute-scale" if pattern.is_some() => "only a traffic file has delays",
            "sl2vl" if pattern.is_some() && !has_weights => "a pattern sends on one SL",
            "vlarb-low" | "vlarb-high" if pattern.is_some() && !self.inputs.may_need_vls(job) => {
                "a pattern sends on one SL, and these routes use one VL"
            }
            "high-limit" if model.high_priority.is_empty() => "vlarb-high names no VL",
            "cc-threshold" | "cc-increase" | "cc-limit" | "cc-timer-us" if !model.controls_congestion => {
                "congestion control is off without --congestion-control"
            }
            _ => return None,
        })
    }
}
