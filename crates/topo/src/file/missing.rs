//! Finds what is missing from a file whose lines are each well formed.
//!
//! ibnetdiscover defines every node that it names, lists each cable from both ends, and prints
//! switches first and the adapter that it ran on last. A cut breaks one of these.

use super::line::{Address, Cable, Header, Role};
use super::records::{Attributes, Record, Records};
use super::warnings::{Kind, Warnings};
use super::{FileError, Problem};
use crate::text::quoted;

/// One adapter in this many may lack its record before the file counts as cut, not edited.
const ADAPTERS_PER_UNDEFINED: usize = 10;

/// Refuses a file that is cut short. Otherwise gives each undefined adapter a record.
pub(super) fn restore(records: &mut Records, warnings: &mut Warnings) -> Result<(), FileError> {
    let cut_short = |cause| Problem::CutShort(cause).at(records.last_line);
    if let Some(cause) = unfinished_last_record(records) {
        return Err(cut_short(cause));
    }

    let mut undefined = Vec::new();
    for (line, cable) in cables(records).filter(|(_, cable)| records.find(cable.peer).is_none()) {
        let Some((role, guid)) = cable.peer.scanned else {
            return Err(Problem::Undefined(quoted(cable.peer.text)).at(*line));
        };
        if role == Role::Switch || records.origin.is_some_and(|(origin, _)| origin == guid) {
            let name = quoted(cable.peer.text);
            return Err(cut_short(format!("line {line} names {name}, whose record is missing")));
        }
        let header = Header {
            role,
            ports: cable.far.port,
            id: cable.peer,
            description: cable.peer_description,
            address: Address::default(),
        };
        undefined.push((guid, *line, header));
    }
    // Of the lines that name one adapter, the one with the highest port gives its port count.
    undefined.sort_by_key(|(guid, _, header)| (*guid, u8::MAX - header.ports));
    undefined.dedup_by_key(|(guid, ..)| *guid);

    let defined = records.nodes.iter().filter(|record| record.header.role != Role::Switch).count();
    let (count, adapters) = (undefined.len(), defined + undefined.len());
    if count > (adapters / ADAPTERS_PER_UNDEFINED).max(1) || (count > 0 && defined == 0) {
        return Err(cut_short(format!("the records of {count} of its {adapters} adapters are missing")));
    }
    for (_, line, header) in undefined {
        let record =
            Record { line, header, attributes: Attributes::default(), cables: Vec::new(), restored: true };
        warnings.add(Kind::UndefinedAdapter, line, || {
            format!(
                "{} is never defined, so it is taken from this line; is the file complete?",
                record.name()
            )
        });
        records.add(record).map_err(|problem| problem.at(line))?;
    }
    Ok(())
}

fn cables<'r, 'a>(records: &'r Records<'a>) -> impl Iterator<Item = &'r (usize, Cable<'a>)> {
    records.nodes.iter().flat_map(|record| &record.cables)
}

/// Compares the last record of a scan with what its neighbours say of it.
fn unfinished_last_record(records: &Records) -> Option<String> {
    let last = records.nodes.last()?;
    let (_, guid) = last.header.id.scanned?;
    // If an earlier record has the same GUID, the cables that name that GUID are not all this record's.
    records.find(last.header.id).filter(|&first| first == records.nodes.len() - 1)?;
    let mut inward = cables(records).filter(|(_, cable)| cable.peer.scanned.is_some_and(|it| it.1 == guid));
    inward.find_map(|(line, inward)| match last.cable(inward.far.port) {
        None if inward.far.port <= last.header.ports => {
            Some(format!("the record of {} lacks the cable on line {line}", last.name()))
        }
        Some((own_line, own)) if *own_line == records.last_line && records.unterminated => {
            let lost_rate = inward.rate.is_complete() && !own.rate.is_complete();
            lost_rate.then(|| "its last line stops before the link's rate".to_owned())
        }
        _ => None,
    })
}
