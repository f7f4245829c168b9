//! Names as a comparison sees them. A plan's `Leaf01` is a cluster's `MF0;leaf1:MQM8700/U1`.

/// In lower case, and with no zero at the start of a number.
pub(super) fn plain(name: &str) -> String {
    let mut plain = String::new();
    let mut chars = name.trim().chars().flat_map(char::to_lowercase).peekable();
    while let Some(c) = chars.next() {
        let is_in_number = plain.ends_with(|c: char| c.is_ascii_digit());
        if c != '0' || is_in_number || !chars.peek().is_some_and(char::is_ascii_digit) {
            plain.push(c);
        }
    }
    plain
}

/// Without the model that firmware adds. A chip of a director keeps its place, as in `core/l16/u2`.
pub(super) fn switch_name(description: &str) -> String {
    let name = match description.split_once(';').and_then(|(_, rest)| rest.split_once(':')) {
        Some((name, model)) => plain(name) + &plain(model.find('/').map_or("", |at| &model[at..])),
        None => plain(description),
    };
    name.strip_suffix("/u1").unwrap_or(&name).to_owned()
}

/// The name of the director that a switch is part of.
pub(super) fn director(description: &str) -> Option<String> {
    switch_name(description).split_once('/').map(|(name, _)| name.to_owned())
}
