//! How two softib managers recognise each other, so that one can take over from the other quickly.
//!
//! SMInfo leaves most of an SMP's data unused. A Get from ours has a mark at the end, and ours answers such a Get
//! with another mark. OpenSM and the diagnostics neither read nor send the first, and so never see the second.
//! The marks differ because a manager of another make may send a request's data back.

use softib_wire::smp::{DATA_SIZE, Data};

const QUESTION: &[u8; 8] = b"softib?\0";
const ANSWER: &[u8; 8] = b"softib!\0";

pub(crate) fn question(data: Data) -> Data {
    marked(data, QUESTION)
}

/// The data of a response, marked if that of its request is.
pub(crate) fn answer(data: Data, request: &Data) -> Data {
    if request.ends_with(QUESTION) { marked(data, ANSWER) } else { data }
}

pub(crate) fn is_our_answer(data: &Data) -> bool {
    data.ends_with(ANSWER)
}

fn marked(mut data: Data, mark: &[u8]) -> Data {
    data[DATA_SIZE - mark.len()..].copy_from_slice(mark);
    data
}
