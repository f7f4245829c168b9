//! The `HOST: ` that pdsh and clush put before each line of a command's output.

use std::collections::BTreeMap;

use crate::InputError;

/// How many lines decide whether a file has prefixes.
const SAMPLE: usize = 1000;
/// Words that the diagnostics, ssh and sudo print before a colon.
const NO_HOSTS: [&str; 11] =
    ["ca", "switch", "rt", "router", "ibwarn", "ibpanic", "warning", "error", "note", "password", "sudo"];

/// The host whose name starts the lines of a file.
pub(crate) struct Prefix(String);

impl Prefix {
    /// The commonest prefix, if most of the first lines have that of the line above. A prompt and pdsh's own messages
    /// have none, and lines like lspci's `LnkCap: ...` each have their own.
    pub fn of(start: &[u8]) -> Option<Self> {
        let (mut hosts, mut count) = (BTreeMap::<&str, usize>::new(), 0);
        let (mut above, mut repeats) = (None, 0);
        for line in lines(start).filter(|line| !line.trim_ascii().is_empty()).take(SAMPLE) {
            if let Some((host, _)) = split(line) {
                *hosts.entry(host).or_default() += 1;
                repeats += usize::from(above.replace(host) == Some(host));
            }
            count += 1;
        }
        let (host, _) = hosts.iter().rev().max_by_key(|(_, lines)| **lines)?;
        (repeats > 0 && 2 * (repeats + 1) > count).then(|| Self(host.to_string()))
    }

    /// Some whole lines, without the prefix. Another host may see another fabric, so its lines are an error.
    pub fn strip(&self, block: &[u8]) -> Result<Vec<u8>, InputError> {
        let mut plain = Vec::with_capacity(block.len());
        for line in lines(block) {
            plain.extend_from_slice(match split(line) {
                Some((host, rest)) if host == self.0 => rest,
                Some((host, _)) => {
                    return Err(InputError::SeveralHosts(self.0.clone(), host.to_owned()));
                }
                _ => line,
            });
        }
        Ok(plain)
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| b"\r\n".contains(byte))
}

/// A line's host, and the rest of the line.
fn split(line: &[u8]) -> Option<(&str, &[u8])> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
    let length = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte)).count();
    let (host, rest) = (str::from_utf8(&line[..length]).ok()?, line[length..].strip_prefix(b":")?);
    let is_host = (1..256).contains(&length) && !NO_HOSTS.iter().any(|word| word.eq_ignore_ascii_case(host));
    (is_host && rest.first().is_none_or(u8::is_ascii_whitespace))
        .then(|| (host, rest.strip_prefix(b" ").unwrap_or(rest)))
}
