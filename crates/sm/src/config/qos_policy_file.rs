//! Reads OpenSM's `qos-policy.conf`: sections of port groups, levels and match rules, and the short rules of `qos-ulps`.
//!
//! OpenSM runs on without a policy that it cannot read. Here that is an error.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use softib_sa::QosLevel;
use softib_wire::sa::Scale;
use softib_wire::{Guid, Pkey, Sl};

use super::PortKind;
use super::partitions::DEFAULT_PARTITION;
use super::qos_policy::{MatchRule, PortGroup, QosPolicy};
use super::text::{self, FileError, Warning, number, quoted};

/// Each path is compared with each rule, and each line may add one.
const MAX_LINES: usize = 100_000;
/// The Service IDs of TCP port 0 under SDP, and under the RDMA CM, which RDS and iSER use.
const SDP_SERVICE: u64 = 0x1_0000;
const RDMA_CM_SERVICE: u64 = 0x106_0000;
const RDS_PORT: u64 = 18634;
const ISER_PORT: u64 = 3260;

type Line<'a> = (usize, &'a str);

impl QosPolicy {
    pub fn read(bytes: &[u8]) -> Result<(Self, Vec<Warning>), FileError> {
        let text = text::decode(bytes)?;
        let lines: Vec<_> = text::lines(&text).take(MAX_LINES + 1).collect();
        if let Some(&(line, _)) = lines.get(MAX_LINES) {
            return Err(at(line)(format!("a policy may have {MAX_LINES} lines; is it the right file?")));
        }
        let mut sections = blocks(&lines, &SECTIONS)?;
        // Rules name groups and levels, which may come later in the file.
        sections.sort_by_key(|section| section.kind);
        let mut reader = Reader::default();
        for Block { kind, line, body } in sections {
            let each = |name| blocks(body, &[name]);
            match SECTIONS[kind] {
                "port-groups" => each("port-group")?.iter().try_for_each(|it| reader.port_group(it))?,
                "qos-levels" => each("qos-level")?.iter().try_for_each(|it| reader.level(it))?,
                "qos-match-rules" => each("qos-match-rule")?.iter().try_for_each(|it| reader.rule(it))?,
                "qos-ulps" => body.iter().try_for_each(|&it| reader.ulp(it).map_err(at(it.0)))?,
                _ if body.is_empty() => {}
                _ => reader.warn(line, "qos-setup is ignored, as in OpenSM; give VL tables in opensm.conf"),
            }
        }
        let missing =
            "there is no default level; add a qos-level named DEFAULT, or `default : 0` to qos-ulps";
        let default_level = reader.levels.get("default").copied().or(reader.ulp_default);
        let default_level =
            default_level.ok_or_else(|| at(lines.last().map_or(1, |it| it.0))(missing.to_owned()))?;
        reader.warnings.sort_by_key(|warning| warning.line);
        Ok((QosPolicy { default_level, ..reader.policy }, reader.warnings))
    }
}

/// In the order in which they are applied.
const SECTIONS: [&str; 5] = ["port-groups", "qos-levels", "qos-match-rules", "qos-ulps", "qos-setup"];

/// The lines between `KEYWORD` and `end-KEYWORD`.
struct Block<'a> {
    /// The keyword's position among those that were allowed.
    kind: usize,
    line: usize,
    body: &'a [Line<'a>],
}

fn blocks<'a>(mut lines: &'a [Line<'a>], keywords: &[&str]) -> Result<Vec<Block<'a>>, FileError> {
    let mut found = Vec::new();
    while let [(line, keyword), rest @ ..] = lines {
        let kind = keywords.iter().position(|known| known.eq_ignore_ascii_case(keyword));
        let unknown = || format!("{} is not expected here; write {}", quoted(keyword), keywords.join(" or "));
        let kind = kind.ok_or_else(unknown).map_err(at(*line))?;
        let end = format!("end-{}", keywords[kind]);
        let length = rest.iter().position(|(_, text)| text.eq_ignore_ascii_case(&end));
        let length = length.ok_or_else(|| at(*line)(format!("{} has no {end}", keywords[kind])))?;
        found.push(Block { kind, line: *line, body: &rest[..length] });
        lines = &rest[length + 1..];
    }
    Ok(found)
}

impl Block<'_> {
    /// Passes on each `FIELD: VALUE` line but `use`, which is a comment.
    fn fields(
        &self,
        known: &[&'static str],
        mut apply: impl FnMut(&'static str, &str, usize) -> Result<(), String>,
    ) -> Result<(), FileError> {
        for &(line, content) in self.body {
            let field = content.split_once(':').and_then(|(name, value)| {
                let mut names = known.iter().chain(&["use"]);
                Some((*names.find(|known| known.eq_ignore_ascii_case(name.trim()))?, unquoted(value)))
            });
            match field {
                Some(("use", _)) => Ok(()),
                Some((name, value)) => apply(name, value, line),
                None => Err(format!(
                    "{} is not expected here; write use, {}, and then a colon and a value",
                    quoted(content),
                    known.join(", ")
                )),
            }
            .map_err(at(line))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Reader {
    policy: QosPolicy,
    /// Positions in the policy, by name in lower case.
    groups: HashMap<String, usize>,
    levels: HashMap<String, usize>,
    ulp_default: Option<usize>,
    warnings: Vec<Warning>,
}

impl Reader {
    fn port_group(&mut self, block: &Block) -> Result<(), FileError> {
        let (mut group, mut name) = (PortGroup::default(), None);
        let fields = ["name", "port-guid", "port-name", "partition", "pkey", "node-type"];
        block.fields(&fields, |field, value, line| {
            match field {
                "name" => name = Some(value.to_owned()),
                "port-guid" => add_guids(&mut group, value, line)?,
                "pkey" => group.pkeys.extend(pkeys(value)?),
                "partition" => group.partitions.extend(items(value).map(|name| (name.to_owned(), line))),
                "port-name" => items(value)
                    .try_for_each(|it| port_name(it).map(|it| _ = group.names.insert(it, line)))?,
                _ => items(value).try_for_each(|kind| add_node_type(&mut group, kind))?,
            }
            Ok(())
        })?;
        define(&mut self.groups, name, self.policy.groups.len(), block, &mut self.warnings)?;
        self.policy.groups.push(group);
        Ok(())
    }

    fn level(&mut self, block: &Block) -> Result<(), FileError> {
        let (mut level, mut name) = (QosLevel::default(), None);
        let fields = ["name", "sl", "mtu-limit", "rate-limit", "packet-life", "pkey", "path-bits"];
        block.fields(&fields, |field, value, line| {
            let code = |scale: Scale| number(field, value, scale.codes()).map(Some);
            match field {
                "name" => name = Some(value.to_owned()),
                "sl" => level.sl = Some(sl(value)?),
                "mtu-limit" => level.mtu_limit = code(Scale::Mtu)?,
                "rate-limit" => level.rate_limit = code(Scale::Rate)?,
                "packet-life" => level.packet_life = code(Scale::Lifetime)?,
                "pkey" => {
                    level.pkeys.extend(pkeys(value)?.iter().map(|it| *it.start() as u16..=*it.end() as u16))
                }
                _ => self.warn(line, "path-bits is ignored, as in OpenSM"),
            }
            Ok(())
        })?;
        define(&mut self.levels, name, self.policy.levels.len(), block, &mut self.warnings)?;
        self.policy.levels.push(level);
        Ok(())
    }

    fn rule(&mut self, block: &Block) -> Result<(), FileError> {
        let (mut rule, mut level) = (MatchRule::default(), None);
        let fields = ["qos-level-name", "source", "destination", "qos-class", "service-id", "pkey"];
        block.fields(&fields, |field, value, _| {
            let groups = || -> Result<Vec<_>, _> {
                value.split(',').map(|name| look_up(&self.groups, "port-group", unquoted(name))).collect()
            };
            match field {
                "qos-level-name" => level = Some(look_up(&self.levels, "qos-level", value)?),
                "source" => rule.sources.extend(groups()?),
                "destination" => rule.destinations.extend(groups()?),
                "qos-class" => rule.qos_classes.extend(ranges(field, value, 0xfff)?),
                "service-id" => rule.service_ids.extend(ranges(field, value, u64::MAX)?),
                _ => rule.pkeys.extend(pkeys(value)?),
            }
            Ok(())
        })?;
        let level = level.ok_or_else(|| at(block.line)("this rule has no qos-level-name".to_owned()))?;
        self.policy.rules.push(MatchRule { level, ..rule });
        Ok(())
    }

    /// Reads `PROTOCOL : SL` or `PROTOCOL, CRITERION VALUES : SL`.
    fn ulp(&mut self, (line, content): Line) -> Result<(), String> {
        let unknown = || {
            format!(
                "{} is not a rule of qos-ulps; write one such as `default : 0`, `ipoib, pkey 0x12 : 1` or \
                 `any, service-id 0x6234 : 2`",
                quoted(content)
            )
        };
        let (subject, value) = content.rsplit_once(':').ok_or_else(unknown)?;
        let subject = subject.to_ascii_lowercase();
        let (protocol, criterion) = subject.split_once(',').unwrap_or((&subject, ""));
        let (criterion, values) =
            criterion.trim().split_once(char::is_whitespace).unwrap_or((criterion.trim(), ""));
        let mut rule = MatchRule { level: self.policy.levels.len(), ..MatchRule::default() };
        self.policy.levels.push(QosLevel { sl: Some(sl(value.trim())?), ..QosLevel::default() });

        let services = |base: u64, usual| {
            let ports = if criterion.is_empty() { vec![usual] } else { ranges(criterion, values, 0xffff)? };
            Ok::<_, String>(ports.into_iter().map(move |ports| base + ports.start()..=base + ports.end()))
        };
        match (protocol.trim(), criterion) {
            ("default", "") => {
                self.ulp_default = Some(rule.level);
                return Ok(());
            }
            ("sdp", "" | "port-num") => rule.service_ids.extend(services(SDP_SERVICE, 0..=0xffff)?),
            ("rds", "" | "port-num") => {
                rule.service_ids.extend(services(RDMA_CM_SERVICE, RDS_PORT..=RDS_PORT)?)
            }
            ("iser", "" | "port-num") => {
                rule.service_ids.extend(services(RDMA_CM_SERVICE, ISER_PORT..=ISER_PORT)?)
            }
            ("any", "service-id") => rule.service_ids.extend(ranges(criterion, values, u64::MAX)?),
            ("ipoib", "") => rule.pkeys.extend([DEFAULT_PARTITION.into()..=DEFAULT_PARTITION.into()]),
            ("ipoib" | "any", "pkey") => rule.pkeys.extend(pkeys(values)?),
            ("srp" | "any", "target-port-guid") | ("any", "source-port-guid" | "source-target-port-guid") => {
                let (mut group, position) = (PortGroup::default(), self.policy.groups.len());
                add_guids(&mut group, values, line)?;
                self.policy.groups.push(group);
                // OpenSM's manual says that either end will do for source-target-port-guid, but it asks for both.
                rule.sources.extend(criterion.contains("source").then_some(position));
                rule.destinations.extend(criterion.contains("target").then_some(position));
            }
            _ => return Err(unknown()),
        }
        self.policy.rules.push(rule);
        Ok(())
    }

    fn warn(&mut self, line: usize, text: &str) {
        self.warnings.push(Warning { line, text: text.to_owned() });
    }
}

fn define(
    names: &mut HashMap<String, usize>,
    name: Option<String>,
    position: usize,
    block: &Block,
    warnings: &mut Vec<Warning>,
) -> Result<(), FileError> {
    let name = name.ok_or_else(|| at(block.line)("what starts here has no name".to_owned()))?;
    if *names.entry(name.to_lowercase()).or_insert(position) != position {
        let text = format!("{} is defined already, so this one is ignored", quoted(&name));
        warnings.push(Warning { line: block.line, text });
    }
    Ok(())
}

fn look_up(names: &HashMap<String, usize>, what: &str, name: &str) -> Result<usize, String> {
    names.get(&name.to_lowercase()).copied().ok_or_else(|| format!("no {what} is named {}", quoted(name)))
}

fn add_guids(group: &mut PortGroup, text: &str, line: usize) -> Result<(), String> {
    let guids = ranges("a port GUID", text, u64::MAX)?;
    let singles = guids.iter().filter(|range| range.start() == range.end());
    group.single_guids.extend(singles.map(|range| (Guid(*range.start()), line)));
    group.guids.extend(guids);
    Ok(())
}

fn add_node_type(group: &mut PortGroup, word: &str) -> Result<(), String> {
    match &*word.to_ascii_uppercase() {
        "CA" => group.kinds.push(PortKind::Adapter),
        "SWITCH" => group.kinds.push(PortKind::Switch),
        "ROUTER" => group.kinds.push(PortKind::Router),
        "ALL" => group.kinds = vec![PortKind::Adapter, PortKind::Switch, PortKind::Router],
        "SELF" => group.has_manager = true,
        _ => {
            return Err(format!(
                "{} is not a node type; write CA, SWITCH, ROUTER, SELF or ALL",
                quoted(word)
            ));
        }
    }
    Ok(())
}

fn port_name(text: &str) -> Result<(String, u8), String> {
    let name = text.rsplit_once('/').and_then(|(node, port)| {
        Some((node.trim().to_owned(), port.strip_prefix(['P', 'p'])?.parse().ok()?))
    });
    name.ok_or_else(|| format!("{} is not a port's name; write one such as node1 mlx5_0/P1", quoted(text)))
}

fn sl(text: &str) -> Result<Sl, String> {
    number("the SL", text, 0..=15).map(Sl::new)
}

/// Reads a list such as `7-9, 11`.
fn ranges(name: &str, text: &str, most: u64) -> Result<Vec<RangeInclusive<u64>>, String> {
    let range = |item: &str| {
        let (a, b) = item.split_once('-').unwrap_or((item, item));
        let (a, b) = (number(name, a.trim(), 0..=most)?, number(name, b.trim(), 0..=most)?);
        Ok(a.min(b)..=a.max(b))
    };
    text.split(',').map(range).collect()
}

/// Ranges of P_Keys, without their membership bits.
fn pkeys(text: &str) -> Result<Vec<RangeInclusive<u64>>, String> {
    let partitions = |range: RangeInclusive<u64>| {
        let [a, b] = [range.start(), range.end()].map(|&key| u64::from(Pkey(key as u16).as_limited().0));
        a.min(b)..=a.max(b)
    };
    Ok(ranges("a P_Key", text, 0xffff)?.into_iter().map(partitions).collect())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(unquoted).filter(|item| !item.is_empty())
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches('"')
}

fn at(line: usize) -> impl Fn(String) -> FileError {
    move |problem| FileError::Line { line, problem }
}
