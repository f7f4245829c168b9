//! Takes apart one `write` to a uverbs device, and gives its response back.

use rustix::io::Errno;
use softib_hca::VerbError;
use softib_sys::program::ProgramMemory;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::{EXTENDED, ExtendedHeader, Header};

/// What is known of a command before its own structure is read.
#[derive(Debug)]
pub struct Command<'a> {
    pub number: u32,
    pub is_extended: bool,
    body: &'a [u8],
    response: u64,
    room: usize,
    memory: ProgramMemory,
}

fn malformed() -> VerbError {
    VerbError::invalid("the command's length is not what its header says")
}

impl<'a> Command<'a> {
    pub fn parse(bytes: &'a [u8], memory: ProgramMemory) -> Result<Self, VerbError> {
        let (header, rest) = Header::read_from_prefix(bytes).map_err(|_| malformed())?;
        let (number, is_extended) = (header.command & !EXTENDED, header.command & EXTENDED != 0);
        let (in_words, out_words) = (usize::from(header.in_words), usize::from(header.out_words));
        let (body, response, room) = if is_extended {
            let (extended, body) = ExtendedHeader::read_from_prefix(rest).map_err(|_| malformed())?;
            let fits = body.len() == 8 * (in_words + usize::from(extended.provider_in_words));
            fits.then_some((
                body,
                extended.response,
                8 * (out_words + usize::from(extended.provider_out_words)),
            ))
        } else if bytes.len() != 4 * in_words {
            None
        } else if out_words == 0 {
            Some((rest, 0, 0))
        } else {
            u64::read_from_prefix(rest).ok().map(|(response, body)| (body, response, 4 * out_words))
        }
        .ok_or_else(malformed)?;
        Ok(Self { number, is_extended, body, response, room, memory })
    }

    pub fn read<T: FromBytes>(&self) -> Result<T, VerbError> {
        T::read_from_prefix(self.body).map(|(value, _)| value).map_err(|_| malformed())
    }

    pub fn respond<T: IntoBytes + Immutable>(&self, response: T) -> Result<(), VerbError> {
        if self.response == 0 || size_of::<T>() > self.room {
            return Err(VerbError::new(Errno::NOSPC, "the command leaves no room for its response"));
        }
        self.memory.write(self.response, response.as_bytes());
        Ok(())
    }
}
