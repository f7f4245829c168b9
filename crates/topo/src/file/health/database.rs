//! The tables of a `.db_csv` that are not about cabling. One pass reads them all.

use softib_wire::{Guid, PortCounter};

use super::Recorder;
use super::fields::{self, Fields, key};
use crate::Topology;
use crate::file::line;
use crate::file::lists::database::{SPEED_BITS, Splitter, bare};
use crate::file::text::Text;
use crate::file::warnings::{Kind, Warnings};
use crate::health::{FailedCheck, Health, Manager, RateSet};
use crate::text::{after, quoted};

/// SMInfo's state of a master.
const MASTER: u8 = 3;
/// ibdiagnet has a few dozen checks, and a subnet a few managers.
const MAX_LISTED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Run,
    Rates,
    Labels,
    Counters,
    Rises,
    Nodes,
    Temperatures,
    Modules,
    BitErrors,
    Managers,
    Errors,
}

const TABLES: [(&str, Subject); 11] = [
    ("RUN_INFO", Subject::Run),
    ("PORTS", Subject::Rates),
    ("PORT_HIERARCHY_INFO", Subject::Labels),
    ("PM_INFO", Subject::Counters),
    ("PM_DELTA", Subject::Rises),
    ("GENERAL_INFO_SMP", Subject::Nodes),
    ("NODES_INFO", Subject::Nodes),
    ("TEMP_SENSING", Subject::Temperatures),
    ("CABLE_INFO", Subject::Modules),
    ("PHY_DB16", Subject::BitErrors),
    ("SM_INFO", Subject::Managers),
];

/// A table whose heading has been read.
struct Table<'t> {
    name: &'t str,
    subject: Subject,
    splitter: Splitter,
    columns: Vec<String>,
    counters: Vec<Option<PortCounter>>,
}

pub(in crate::file) fn read(text: &Text, topology: &Topology, warnings: &mut Warnings) -> Health {
    let mut health = Health::default();
    let mut recorder = Recorder::new(&mut health, topology);
    let mut lines = text.lines().filter(|(_, line)| !bare(line).is_empty()).peekable();
    let is_row =
        |(_, line): &(usize, &str)| ["START_", "END_"].iter().all(|it| after(it, bare(line)).is_none());
    while let Some((start, line)) = lines.next() {
        let Some(name) = after("START_", bare(line)) else { continue };
        let known = TABLES.iter().find(|(known, _)| name.eq_ignore_ascii_case(known)).map(|it| it.1);
        let Some(subject) = known.or(check_of(name).map(|_| Subject::Errors)) else { continue };
        let Some((_, heading)) = lines.next_if(is_row) else { continue };
        let mut table = Table::new(name, subject, heading);
        if subject == Subject::Managers {
            recorder.health.managers.get_or_insert_default();
        }
        while let Some((number, line)) = lines.next_if(is_row) {
            if text.may_be_cut(line) || table.read(line, &mut recorder).is_none() {
                warnings.add(Kind::IgnoredLine, number, || format!("ignored {}", quoted(line)));
            }
        }
        if lines.peek().is_none_or(|(_, line)| after("END_", bare(line)).is_none()) {
            warnings.add(Kind::UnendedTable, start, || format!("the table {} is cut short", quoted(name)));
        }
    }
    health
}

impl<'t> Table<'t> {
    fn new(name: &'t str, subject: Subject, heading: &str) -> Self {
        let mut splitter = Splitter::for_heading(heading);
        let columns = Vec::from_iter(splitter.split(heading).into_iter().flatten().map(key));
        let counters = columns.iter().map(|column| fields::counter(column)).collect();
        Self { name, subject, splitter, columns, counters }
    }

    /// Returns `None` if the row is damaged.
    fn read(&mut self, line: &str, recorder: &mut Recorder) -> Option<()> {
        let values = Vec::from_iter(self.splitter.split(line)?);
        let row = Fields { names: &self.columns, values: &values };
        let guid = || line::guid(row.get("nodeguid").or(row.get("portguid"))?);
        let number = || row.number("portnum").or_else(|| row.number("portnumber"));
        match self.subject {
            Subject::Run => recorder.health.date = row.text("date"),
            Subject::Errors => {
                let name = check_of(self.name)?;
                // A slot's fault is not its port's cable's.
                let port = number().filter(|_| !name.starts_with("pci")).unwrap_or(0);
                let place = guid().and_then(|guid| Some((recorder.node_guid(guid)?, port)));
                add_error(&mut recorder.health.failed_checks, name, place, row);
            }
            Subject::Managers => {
                let (is_master, priority) = (row.number::<u8>("smstate")? == MASTER, row.number("priority")?);
                recorder.add_manager(guid()?, number()?, is_master, priority);
            }
            Subject::Nodes => recorder.node(guid()?).into_iter().for_each(|node| row.describe(node)),
            Subject::Temperatures => {
                // A chip with no sensor gives 0.
                let celsius = row.number("currenttemperature").filter(|it| (1..200).contains(it));
                recorder.node(guid()?).into_iter().for_each(|node| node.celsius = celsius);
            }
            subject => {
                let Some(port) = recorder.port(guid()?, number()?) else { return Some(()) };
                match subject {
                    Subject::Rates => {
                        port.supported = rates(row, "linkwidthsup", "linkspeedsup");
                        port.enabled = rates(row, "linkwidthen", "linkspeeden");
                    }
                    Subject::Labels => port.label = row.text("label"),
                    Subject::Counters => port.counters = row.counts(&self.counters),
                    Subject::Rises => port.rise = row.counts(&self.counters).unwrap_or_default(),
                    Subject::Modules => port.module = row.module().map(Box::new).or(port.module.take()),
                    _ => port.bit_errors = row.bit_error_rates().or(row.numbered_bit_error_rates()),
                }
            }
        }
        Some(())
    }
}

impl Recorder<'_> {
    pub(super) fn add_manager(&mut self, guid: Guid, port: u8, is_master: bool, priority: u8) {
        let node = self.node_guid(guid).unwrap_or(guid);
        let managers = self.health.managers.get_or_insert_default();
        if managers.len() < MAX_LISTED {
            managers.push(Manager { node, port, is_master, priority });
        }
    }
}

fn rates(row: Fields, widths: &str, speeds: &str) -> Option<RateSet> {
    let mask: u64 = row.number(speeds)?;
    let speeds = SPEED_BITS.into_iter().filter(|(bit, _)| mask >> bit & 1 != 0);
    Some(RateSet { widths: row.number(widths)?, speeds: speeds.map(|(_, speed)| 1 << speed as u16).sum() })
}

/// The check whose faults a table lists, in lower case. Of the warnings, the others are harmless or are found afresh.
fn check_of(table: &str) -> Option<String> {
    let name = |rest| Some(fields::text(rest)?.replace('_', " ").to_lowercase());
    let is_fault = |name: &String| name.contains("ber check") || name.starts_with("pci degradation");
    after("ERRORS_", table).and_then(name).or_else(|| name(after("WARNINGS_", table)?).filter(is_fault))
}

fn add_error(checks: &mut Vec<FailedCheck>, name: String, place: Option<(Guid, u8)>, row: Fields) {
    if row.text("eventname").is_some_and(|event| event.to_uppercase().contains("NO_THRESHOLD")) {
        return;
    }
    // Once the list is long, each check's further errors are counted together.
    let place = place.filter(|_| checks.len() < MAX_LISTED);
    if let Some(check) = checks.iter_mut().rfind(|check| check.place == place && check.name == name) {
        check.errors += 1;
    } else if checks.len() < 2 * MAX_LISTED {
        checks.push(FailedCheck { name, place, errors: 1, first: row.text("summary").unwrap_or_default() });
    }
}
