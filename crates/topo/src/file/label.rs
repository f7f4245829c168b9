//! The labels on a node's front panel, which ibdiagnet and plans give in place of ports' numbers.
//!
//! | Label | Is |
//! |---|---|
//! | `7/2` | A Quantum's port 7, second half |
//! | `1/4/1` | A Quantum-2's chip 1, cage 4, first of two ports |
//! | `1/4/1/2` | The second half of that port |
//! | `B20D0F0/0/0/1` | An adapter's PCI address, and last its port |

use super::line::port_number;
use crate::graph::MAX_NODE_PORTS;

#[derive(Clone, Copy)]
pub(super) struct Label {
    /// The port's number on a node that splits none.
    whole: u8,
    half: Option<u8>,
    pub is_adapters: bool,
}

impl Label {
    /// A plain number is a label too. One like `01/04/01` is not: it is what a spreadsheet's date leaves of one.
    pub fn parse(word: &str) -> Option<Self> {
        let label = |whole, half| Some(Self { whole, half, is_adapters: false });
        let Some((first, _)) = word.split_once('/') else { return label(port_number(word)?, None) };
        if is_pci_address(first) {
            let whole = port_number(word.rsplit('/').next()?)?;
            return Some(Self { whole, half: None, is_adapters: true });
        }
        let parts = word.split('/').map(|part| port_number(part).filter(|_| !part.starts_with('0')));
        match parts.take(5).collect::<Option<Vec<_>>>()?[..] {
            [whole, half @ 1..=2] => label(whole, Some(half)),
            [1, cage, port @ 1..=2] => label(one_of_two(cage, port)?, None),
            [1, cage, port @ 1..=2, half @ 1..=2] => label(one_of_two(cage, port)?, Some(half)),
            _ => None,
        }
    }

    pub fn is_half(self) -> bool {
        self.half.is_some()
    }

    /// A switch that splits any port keeps two numbers for each.
    pub fn port(self, node_splits: bool) -> Option<u8> {
        if node_splits { one_of_two(self.whole, self.half.unwrap_or(1)) } else { Some(self.whole) }
    }
}

fn one_of_two(pair: u8, which: u8) -> Option<u8> {
    (pair - 1).checked_mul(2)?.checked_add(which).filter(|&port| port <= MAX_NODE_PORTS)
}

fn is_pci_address(word: &str) -> bool {
    let letters = word.bytes().filter(|byte| !byte.is_ascii_digit()).map(|byte| byte.to_ascii_lowercase());
    letters.eq(*b"bdf")
}
