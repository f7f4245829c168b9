//! A process's own record of its ids, from which it answers once the daemon is gone. To the program
//! that is the removal of its device: each id gets one last event, and can be destroyed.

use std::collections::BTreeMap;

use rustix::io::Errno;
use softib_control::ucma::{ChannelNumber, Command};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::abi;

const DEVICE_REMOVAL: u32 = 11;

#[derive(Default)]
pub struct OwnIds(BTreeMap<u32, Entry>);

struct Entry {
    channel: ChannelNumber,
    tag: u64,
    events_read: u32,
    is_told: bool,
}

impl OwnIds {
    /// Takes note of a call that has succeeded.
    pub fn follow(&mut self, call: &Command, response: &[u8]) -> Option<()> {
        let entry = |tag| Entry { channel: call.channel, tag, events_read: 0, is_told: false };
        let word = |bytes: &[u8], offset: usize| Some(u32::read_from_prefix(bytes.get(offset..)?).ok()?.0);
        let tag = |bytes| u64::read_from_prefix(bytes).ok().map(|(tag, _)| tag).filter(|tag| *tag != 0);
        let asked = || word(&call.body, std::mem::offset_of!(abi::Ask, id));
        match call.number {
            abi::CREATE_ID => drop(self.0.insert(word(response, 0)?, entry(tag(&call.body)?))),
            abi::ACCEPT => {
                let id = word(&call.body, std::mem::offset_of!(abi::Accept, connect.id))?;
                self.0.insert(id, entry(tag(&call.body)?));
            }
            abi::DESTROY_ID => drop(self.0.remove(&asked()?)),
            abi::MIGRATE_ID => self.0.get_mut(&asked()?)?.channel = call.channel,
            abi::GET_EVENT => {
                let entry = self.0.get_mut(&word(response, std::mem::offset_of!(abi::Event, id))?)?;
                entry.events_read += u32::from(Some(entry.tag) == tag(response));
            }
            _ => {}
        }
        Some(())
    }

    pub fn tag(&self, id: u32) -> Option<u64> {
        self.0.get(&id).map(|entry| entry.tag)
    }

    pub fn answer_alone(&mut self, call: &Command) -> Result<Vec<u8>, Errno> {
        let mut response = match call.number {
            abi::GET_EVENT => {
                let untold =
                    self.0.iter_mut().find(|(_, entry)| entry.channel == call.channel && !entry.is_told);
                let (&id, entry) = untold.ok_or(Errno::NODEV)?;
                entry.is_told = true;
                abi::Event { tag: entry.tag, id, kind: DEVICE_REMOVAL, ..FromZeros::new_zeroed() }
                    .as_bytes()
                    .to_vec()
            }
            abi::DESTROY_ID => {
                let (ask, _) = abi::Ask::read_from_prefix(&call.body).map_err(|_| Errno::INVAL)?;
                self.0.get(&ask.id).map_or(0, |entry| entry.events_read).as_bytes().to_vec()
            }
            _ => return Err(Errno::NODEV),
        };
        response.truncate(call.room.into());
        Ok(response)
    }
}
