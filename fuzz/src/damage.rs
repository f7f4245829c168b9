//! Changes to sound MADs. Random bytes would seldom get past a transaction id.

use std::collections::VecDeque;

use arbitrary::Arbitrary;
use softib_wire::mad::Mad;

/// Runs of up to eight bytes to write over a MAD.
#[derive(Arbitrary, Debug)]
pub struct Edits(Vec<Edit>);

#[derive(Arbitrary, Debug)]
enum Edit {
    Byte(u8, u8),
    Lid(u8, [u8; 2]),
    Guid(u8, [u8; 8]),
}

impl Edits {
    pub fn apply(&self, mad: &mut [u8]) {
        for edit in &self.0 {
            let (offset, bytes) = match edit {
                Edit::Byte(offset, byte) => (offset, std::slice::from_ref(byte)),
                Edit::Lid(offset, bytes) => (offset, &bytes[..]),
                Edit::Guid(offset, bytes) => (offset, &bytes[..]),
            };
            mad.iter_mut().skip((*offset).into()).zip(bytes).for_each(|(old, new)| *old = *new);
        }
    }
}

/// What happens to a series of MADs: each entry lets some pass, and then changes the next.
#[derive(Arbitrary, Debug, Default)]
pub struct Damage(VecDeque<(u8, Edits)>);

impl Damage {
    pub fn apply(&mut self, mad: &mut Mad) {
        match self.0.front_mut() {
            Some((0, edits)) => {
                edits.apply(mad);
                self.0.pop_front();
            }
            Some((spared, _)) => *spared -= 1,
            None => {}
        }
    }
}
