//! htsim's connection matrices. Its nodes are ranks, and its times are picoseconds.
//!
//! ```text
//! Nodes 16
//! Connections 2
//! Triggers 1
//! 0->9 id 1 start 0 size 2000000 send_done_trigger 1
//! 9->0 id 2 trigger 1 size 64
//! trigger id 1 oneshot
//! ```

use std::collections::{BTreeMap, HashMap};

use softib_topo::quoted;

use super::file::{Line, starts_with_word};
use super::{Builder, MAX_MESSAGE_BYTES, Milestone, Purpose, Ranks, Service, Workload};
use crate::SimError;
use crate::error::MAX_SECONDS;
use crate::model::units::number;

/// A trigger is a step that sends nothing.
struct Trigger {
    step: u32,
    /// The first line that names it.
    line: usize,
    /// How many activations fire it, once it is defined.
    needs: Option<u32>,
}

struct Matrix<'a> {
    ranks: &'a Ranks<'a>,
    builder: Builder,
    triggers: BTreeMap<u64, Trigger>,
    /// By message: its line in the file.
    lines: Vec<usize>,
    promised: HashMap<String, u64>,
    connections: u64,
}

pub(super) fn read<'a>(lines: impl Iterator<Item = Line<'a>>, ranks: &Ranks) -> Result<Workload, SimError> {
    let mut matrix = Matrix {
        ranks,
        builder: Builder::default(),
        triggers: BTreeMap::new(),
        lines: Vec::new(),
        promised: HashMap::new(),
        connections: 0,
    };
    let mut last = 1;
    for (line, text) in lines {
        matrix.take(line, &text.to_ascii_lowercase()).map_err(|cause| SimError::InFile { line, cause })?;
        matrix.builder.check_size()?;
        last = line;
    }
    let (found, promised) = (matrix.connections, matrix.promised.get("connections").copied());
    if let Some(promised) = promised.filter(|&promised| promised != found) {
        let hint = if found < promised { ", so it may be cut short" } else { "" };
        return Err(SimError::InFile {
            line: last,
            cause: format!("the file has {found} connections and its heading gives {promised}{hint}"),
        });
    }
    for (id, trigger) in &matrix.triggers {
        let undefined =
            || SimError::InFile { line: trigger.line, cause: format!("trigger {id} is never defined") };
        matrix.builder.message(trigger.step).needs = trigger.needs.ok_or_else(undefined)?;
    }
    let workload = matrix.builder.finish(Purpose::Flows);
    match first_stranded(&workload) {
        Some(id) => Err(SimError::InFile {
            line: matrix.lines[id],
            cause: "this connection's trigger would never fire".to_owned(),
        }),
        None => Ok(workload),
    }
}

/// Whether a line gives one of the file's counts. Each other line is a connection or a trigger.
pub(super) fn is_heading(line: &str) -> bool {
    !line.starts_with(|c: char| c.is_ascii_digit())
        && ["nodes", "connections", "triggers", "failures"].iter().any(|word| starts_with_word(line, word))
}

impl Matrix<'_> {
    fn take(&mut self, line: usize, text: &str) -> Result<(), String> {
        let text = text.split("->").map(str::trim).collect::<Vec<_>>().join("->");
        let mut words = text.split_whitespace();
        let first = words.next().unwrap_or_default();
        let (mut values, mut flags) = (HashMap::new(), Vec::new());
        let is_heading = is_heading(first);
        let mut words = is_heading.then_some(first).into_iter().chain(words);
        while let Some(key) = words.next() {
            match key {
                "oneshot" | "multishot" | "barrier" if first == "trigger" => flags.push(key),
                "id" | "start" | "size" | "count" | "prio" | "trigger" | "send_done_trigger" | "recv_done_trigger" | "nodes" | "connections" | "triggers" | "failures" => {
                    let value = words.next().ok_or_else(|| format!("{key} has no value"))?;
                    let most = if key == "size" { MAX_MESSAGE_BYTES as f64 } else { MAX_SECONDS * 1e12 };
                    values.insert(key, number(value, 0.0, most).map_err(|why| format!("{key} cannot be {}: {why}", quoted(value)))? as u64);
                }
                _ if first == "failure" => return Err("failures name htsim's own switches, so softib cannot place them; give a fabric that lacks the cable".to_owned()),
                _ => return Err(format!("softib does not know the word {} in a connection matrix", quoted(key))),
            }
        }

        if is_heading {
            self.promised.insert(first.to_owned(), values[first]);
        } else if first == "trigger" {
            let step = self.trigger(*values.get("id").ok_or("this trigger has no id")?, line).step;
            let needs = match (&flags[..], values.get("count")) {
                (["barrier"], Some(&count @ 1..)) => count.try_into().unwrap_or(u32::MAX),
                (["oneshot" | "multishot"], _) => 1,
                _ => return Err("a trigger is oneshot, multishot, or a barrier with a count".to_owned()),
            };
            self.builder.message(step).is_turnstile = flags == ["multishot"];
            if self.trigger(values["id"], line).needs.replace(needs).is_some() {
                return Err(format!("trigger {} is defined twice", values["id"]));
            }
        } else {
            let ends = first
                .split_once("->")
                .filter(|(from, to)| [from, to].iter().all(|it| it.parse::<usize>().is_ok()));
            let (from, to) = ends.ok_or_else(|| {
                format!("expected a connection like 0->9, or a trigger, in place of {}", quoted(first))
            })?;
            let size = *values
                .get("size")
                .filter(|&&size| size > 0)
                .ok_or("this connection has no size, and softib has no endless flows")?;
            let id =
                self.builder.send([self.ranks.find(from)?, self.ranks.find(to)?], size, Service::default());
            self.connections += 1;
            self.note(line, values.get("id").map_or_else(|| self.connections.to_string(), u64::to_string));
            match (values.get("start"), values.get("trigger")) {
                (Some(&start), None) => self.builder.message(id).start = start,
                (None, Some(&trigger)) => {
                    let step = self.trigger(trigger, line).step;
                    self.builder.wait(id, Milestone::Started, step);
                }
                _ => return Err("a connection has either a start or a trigger".to_owned()),
            }
            for (key, milestone) in
                [("send_done_trigger", Milestone::Acknowledged), ("recv_done_trigger", Milestone::Arrived)]
            {
                if let Some(&trigger) = values.get(key) {
                    let step = self.trigger(trigger, line).step;
                    self.builder.wait(step, milestone, id);
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, line: usize, name: String) {
        self.lines.push(line);
        self.builder.workload.names.push(name);
    }

    fn trigger(&mut self, id: u64, line: usize) -> &mut Trigger {
        if !self.triggers.contains_key(&id) {
            self.note(line, String::new());
        }
        self.triggers.entry(id).or_insert_with(|| Trigger { step: self.builder.step(), line, needs: None })
    }
}

/// The first message that would never start, even if all that start arrive.
fn first_stranded(workload: &Workload) -> Option<usize> {
    let messages = &workload.messages;
    let (mut needs, mut let_go): (Vec<_>, _) =
        (messages.iter().map(|message| message.needs).collect(), vec![0; messages.len()]);
    let mut started: Vec<_> = (0..messages.len() as u32).filter(|&id| needs[id as usize] == 0).collect();
    while let Some(id) = started.pop() {
        for waiter in workload.waiters(id).iter().map(|waiter| waiter.message) {
            let mut next = Some(waiter);
            if messages[waiter as usize].is_turnstile {
                next = workload.waiters(waiter).get(let_go[waiter as usize]).map(|waiter| waiter.message);
                let_go[waiter as usize] += 1;
            }
            if let Some(next) = next.filter(|&next| needs[next as usize] > 0) {
                needs[next as usize] -= 1;
                started.extend((needs[next as usize] == 0).then_some(next));
            }
        }
    }
    workload.flows().map(|(id, ..)| id).find(|&id| needs[id] > 0)
}
