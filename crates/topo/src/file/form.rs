//! Tells a file's form from the first line that belongs to one.

use super::line::Line;
use super::lists::NetDumpColumns;
use super::plans::{systems, table};
use super::text::Text;
use super::{FABRIC_LIMITS, FileError, Problem};
use crate::Input;

/// The format of a fabric's file. Variants are ordered by how much they tell of a fabric, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// A plan as ibdm's `.topo`.
    Systems,
    /// A plan with a row for each cable: softib's CSV, or UFM's NDT.
    CableList,
    /// ibdiagnet's `.net_dump`.
    NetDump,
    /// `iblinkinfo`, plain or `-l`.
    LinkInfo,
    /// `ibnetdiscover -p`.
    Ports,
    /// The `.lst` of ibdiagnet and OpenSM.
    LinkList,
    /// `ibnetdiscover`, plain, `-f` or `-g`, and ibsim's short form.
    Scan,
    /// ibdiagnet's `.db_csv`.
    Database,
}

impl Form {
    pub fn is_plan(self) -> bool {
        matches!(self, Form::Systems | Form::CableList)
    }

    /// The form that the start of a file shows, if any.
    pub fn of_start(bytes: &[u8]) -> Option<Form> {
        Self::of(&Text::read(Input::from(bytes).without_host_prefixes(), FABRIC_LIMITS).ok()?).ok().flatten()
    }

    pub(super) fn of(text: &Text) -> Result<Option<Form>, FileError> {
        for (number, line) in text.lines() {
            let start: String = line.chars().take(48).map(|c| c.to_ascii_lowercase()).collect();
            let words: Vec<_> = start.split_whitespace().take(4).collect();
            let other = |what| Err(Problem::OtherForm(what).at(number));
            match words[..] {
                [first, ..] if first.trim_matches(['"', ',', ';']) == "start_nodes" => {
                    return Ok(Some(Form::Database));
                }
                ["{", _, ports, ..] if ports.starts_with("ports:") => return Ok(Some(Form::LinkList)),
                ["ca" | "sw" | "rt", _, _, guid] if guid.starts_with("0x") => return Ok(Some(Form::Ports)),
                ["ca" | "switch", ":", _, "ports"] => return other("a list of nodes without their cables"),
                ["unicast", "lids", ..] => {
                    return other("a dump of forwarding tables, which goes after --tables");
                }
                [first, "switch", ..] if first.ends_with("dump_ucast_routes:") => {
                    return other("a dump of forwarding tables, which goes after --tables");
                }
                _ if matches!(Line::parse(line), Ok(Line::Header(_) | Line::Cable(_))) => {
                    return Ok(Some(Form::Scan));
                }
                _ if line.contains("==(") => return Ok(Some(Form::LinkInfo)),
                _ if NetDumpColumns::of(line).is_some() => return Ok(Some(Form::NetDump)),
                _ if systems::is_cable(line) => return Ok(Some(Form::Systems)),
                _ if table::is_heading(line) => return Ok(Some(Form::CableList)),
                _ => {}
            }
        }
        Ok(None)
    }
}
