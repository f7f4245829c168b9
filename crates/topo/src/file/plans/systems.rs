//! ibdm's `.topo`: each system's type and name, and below that its cables.
//!
//! ```text
//! MQM8700 leaf1 CFG: main=4x
//!     P7 -4x-50G-> HCA_12 node1 mlx5_0/P1
//!     P40 -> MCS8500 core L02/U1/P3
//! ```
//!
//! What a type holds is in ibdm's own `.ibnl` files, so each board that a port names becomes one node.

use super::{Plan, PlannedRate, Socket};
use crate::file::label::Label;
use crate::file::line::{Expected, Role};
use crate::file::lists::words::{speed, width};
use crate::file::rate::StatedRate;
use crate::file::text::{Text, cut_in};
use crate::file::warnings::{Kind, Warnings};
use crate::file::{FileError, Problem};
use crate::hosts::is_known_device;
use crate::text::{after, quoted};

/// How the names of types begin. A system of another type is judged by its cables.
const ADAPTER_TYPES: [&str; 9] = ["HCA", "MT2", "MT41", "MCX", "MH", "Cougar", "Lion", "Cheetah", "Eagle"];
const SWITCH_TYPES: [&str; 9] = ["MQM", "MSB", "MSX", "MCS", "MTS", "MIS", "IS", "SX", "SUN"];

#[derive(Clone, Copy)]
struct System<'a> {
    kind: &'a str,
    name: &'a str,
}

struct Cable<'a> {
    port: &'a str,
    rate: PlannedRate,
    peer: System<'a>,
    far_port: &'a str,
}

/// Whether this line is one of a system's cables.
pub(in crate::file) fn is_cable(line: &str) -> bool {
    let is_whole =
        |cable: Cable| socket(cable.peer, cable.port).and(socket(cable.peer, cable.far_port)).is_ok();
    line.contains("->") && cable(without_comment(line)).is_ok_and(is_whole)
}

pub(super) fn read(text: &Text, warnings: &mut Warnings) -> Result<Plan, FileError> {
    let mut plan = Plan::default();
    // The last line that is no cable, and whether a cable has followed it. A title looks like a system's line.
    let mut above: Option<(usize, &str, bool)> = None;
    let mut leave = |above| {
        if let Some((number, line, false)) = above {
            warnings
                .add(Kind::IgnoredLine, number, || format!("ignored {}, which has no cables", quoted(line)));
        }
    };
    for (number, whole) in text.lines().filter(|(_, line)| !line.starts_with('#')) {
        let line = without_comment(whole);
        let has_begun = !plan.cables.is_empty();
        let starts_as_cable =
            || line.split_whitespace().next().and_then(split_port).is_some() && system(line).is_none();
        if !(is_cable(line) || starts_as_cable() || has_begun && line.contains("->")) {
            leave(above.replace((number, line, false)));
            continue;
        }
        let wrong = |expected| match text.may_be_cut(whole) {
            true => cut_in(whole).at(number),
            false => Problem::InPlan { expected, text: quoted(line) }.at(number),
        };
        let expected = "a system's type and name, as in MQM8700 leaf1, above the cable";
        let (first, heading, has_cables) = above.as_mut().ok_or_else(|| wrong(expected))?;
        let near =
            system(heading).ok_or_else(|| Problem::InPlan { expected, text: quoted(heading) }.at(*first))?;
        let Cable { port, rate, peer, far_port } = cable(line).map_err(wrong)?;
        plan.add(number, [socket(near, port).map_err(wrong)?, socket(peer, far_port).map_err(wrong)?], rate)?;
        *has_cables = true;
    }
    leave(above);
    Ok(plan)
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or(line).trim_end()
}

/// The words of a line before its `CFG:`.
fn words(text: &str) -> Vec<&str> {
    let is_settings =
        |word: &str| after("CFG", word).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'));
    text.split_whitespace().take_while(|word| !is_settings(word)).take(4).collect()
}

fn system(line: &str) -> Option<System<'_>> {
    let [kind, name] = words(line)[..] else { return None };
    (!name.starts_with('-')).then_some(System { kind, name })
}

fn cable(line: &str) -> Result<Cable<'_>, Expected> {
    const CABLE: Expected = "a cable, as in P7 -> HCA_1 node1 P1,";
    let (near, far) = line.split_once("->").ok_or(CABLE)?;
    let [kind, name, far_port] = words(far)[..] else { return Err(CABLE) };
    let mut parts = near.split('-').map(str::trim);
    let port = parts.next().ok_or(CABLE)?;
    let mut rate = StatedRate::NONE;
    for part in parts.filter(|part| !part.is_empty()) {
        let stated = StatedRate::new(width(part), speed(part.trim_end_matches(['G', 'g'])));
        // ibdm writes this for a link that it did not see running.
        if stated == StatedRate::NONE && after("UNKNOWN", part).is_none() {
            return Err("a width and a lane's speed, as in -4x-50G->,");
        }
        rate = rate.or(stated);
    }
    Ok(Cable { port, rate: PlannedRate::Parts(rate), peer: System { kind, name }, far_port })
}

/// Splits `L02/U1/P3` into the board and the port's label.
fn split_port(port: &str) -> Option<(&str, Label)> {
    let (board, label) = port.rsplit_once(['P', 'p'])?;
    let board = if board.is_empty() { board } else { board.strip_suffix('/')? };
    Some((board, Label::parse(label)?))
}

fn socket(System { kind, name }: System, port: &str) -> Result<Socket, Expected> {
    let (board, label) = split_port(port).ok_or("a port like P7, L2/P7 or mlx5_0/P1")?;
    let is_among = |types: &[&str]| types.iter().any(|start| after(start, kind).is_some());
    let chip = after("U", board).and_then(|number| number.parse::<u8>().ok());
    let (name, role, is_board) = match (is_among(&ADAPTER_TYPES) || is_known_device(board), chip) {
        (true, _) if board.is_empty() => (name.to_owned(), Some(Role::Adapter), false),
        (true, Some(chip)) => (format!("{name} HCA-{chip}"), Some(Role::Adapter), false),
        (true, None) => (format!("{name} {board}"), Some(Role::Adapter), false),
        _ if board.is_empty() || chip == Some(1) => {
            (name.to_owned(), is_among(&SWITCH_TYPES).then_some(Role::Switch), false)
        }
        _ => (format!("{name}/{board}"), Some(Role::Switch), true),
    };
    Ok(Socket { name, guid: None, role, label, is_board })
}
