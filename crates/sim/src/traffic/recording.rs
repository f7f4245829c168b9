//! Turns the requests that real programs posted into a traffic file.
//!
//! A program does not say what it waited for. So each request is taken to wait for its process's request
//! before, and for whatever the process can have noticed since. What is left of the gap is taken for computing.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};

use softib_wire::Sl;

use super::file::{COUNT_KEY, HEADING, VERSION};

/// One request that was carried out. Times are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    /// The requester's open device, and the responder's.
    pub clients: [u32; 2],
    /// The requester's and the responder's adapters, as positions in the list of names.
    pub adapters: [u32; 2],
    pub bytes: u64,
    /// The bytes come back from the responder, as for a read or an atomic.
    pub fetches: bool,
    /// Whether the bytes' arrival shows only through a completion. A plain write can be seen in memory instead.
    pub is_announced: bool,
    pub sl: Sl,
    /// When the request began and ended, on a clock that all processes share.
    pub began: u64,
    pub ended: u64,
    /// When its process last took completions.
    pub polled: u64,
    /// The processor time that its thread used since its last request.
    pub computed: u64,
}

/// A message up to this size lands at once, and may be answered before its sender notes the time.
const PROMPT_BYTES: u64 = 16 << 10;

#[derive(Default)]
struct Client {
    /// Its last request's message, and when that ended.
    last: Option<(usize, u64)>,
    /// The messages that it has not noticed yet, and when they came: by sender, and by whether they are announced.
    arrivals: BTreeMap<(u32, bool), VecDeque<(usize, u64)>>,
}

impl Client {
    /// Removes the arrivals that the client can have noticed before a request, and returns each sender's last.
    fn notice(&mut self, request: &Recorded) -> Vec<(usize, u64)> {
        let mut seen = Vec::new();
        self.arrivals.retain(|&(_, is_announced), queue| {
            let until = if is_announced { request.polled } else { request.began };
            let count = queue.iter().take_while(|&&(_, time)| time <= until).count();
            seen.extend(queue.drain(..count).next_back());
            !queue.is_empty()
        });
        seen
    }
}

/// Writes the requests as a traffic file. `names` are the adapters' names, as a traffic file has them.
pub fn write_recording(mut requests: Vec<Recorded>, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    requests.sort_by_key(|request| (request.began, request.clients[0]));
    let count: usize = requests.iter().map(|request| 1 + usize::from(request.fetches)).sum();
    writeln!(
        out,
        "{HEADING} {VERSION} {COUNT_KEY}{count}\n# NAME FROM TO BYTES, and what it waits for. Delays are in microseconds."
    )?;
    let (mut clients, mut next) = (HashMap::<u32, Client>::new(), 1..);
    for request in &requests {
        let Recorded { clients: [requester, responder], adapters, bytes, fetches, sl, began, ended, .. } =
            *request;
        let ([from, to], id) = (adapters.map(|adapter| &names[adapter as usize]), next.next().unwrap_or(0));
        let sl = if sl == Sl::ZERO { String::new() } else { format!(" sl={sl}") };
        write!(out, "{id} {from} {to} {}{sl}", if fetches { 0 } else { bytes })?;

        let client = clients.entry(requester).or_default();
        let seen = client.notice(request);
        if !seen.is_empty() {
            write!(
                out,
                " after={}",
                seen.iter().map(|(id, _)| id.to_string()).collect::<Vec<_>>().join(",")
            )?;
        }
        client.last.iter().try_for_each(|(last, _)| write!(out, " after-start={last}"))?;
        // The delay is the smaller of two overestimates: the gap includes time spent without a processor, and the
        // processor time includes polling.
        let since = seen.iter().map(|&(_, time)| time).chain(client.last.map(|(_, time)| time)).max();
        match since.map_or(0, |since| began.saturating_sub(since).min(request.computed)) {
            0 => writeln!(out)?,
            delay => writeln!(out, " delay={}.{:03}", delay / 1000, delay % 1000)?,
        }
        client.last = Some((id, ended));

        let (sender, receiver, arrival) = match fetches {
            true => (responder, requester, next.next().unwrap_or(0)),
            false => (requester, responder, id),
        };
        if fetches {
            writeln!(out, "{arrival} {to} {from} {bytes}{sl} after={id}")?;
        }
        let queue =
            clients.entry(receiver).or_default().arrivals.entry((sender, request.is_announced)).or_default();
        queue.push_back((arrival, if bytes <= PROMPT_BYTES { began } else { ended }));
    }
    Ok(())
}
