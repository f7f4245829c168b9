//! One end of an open connection.
//!
//! The caller owns two registered buffers. It fills the *source* with bytes to send, and RDMA reads fill the *sink*.
//! After any `handle_*`, [`Stream::write`] or [`Stream::consume`], it calls the `poll_*` methods until they give `None`.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Receives;
use crate::credits::Credits;
use crate::message::{BSDH_SIZE, Message, Region, SRC_AVAIL_SIZE, Violation};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// At least four. The caller posts each again as soon as its message has been handled.
    pub own: Receives,
    pub peers: Receives,
    pub source: Region,
    /// 0 if the connection allows no RDMA reads. The other end is then asked to send what it advertises.
    pub sink_size: u32,
    /// A longer write is advertised.
    pub longest_buffered: u32,
}

/// The next bytes for the reader.
#[derive(Debug, PartialEq, Eq)]
pub enum Readable<'a> {
    Bytes(&'a [u8]),
    Sink(Range<usize>),
}

pub struct Stream {
    settings: Settings,
    credits: Credits,
    source: Source,
    sending: Direction,
    receiving: Direction,
    /// What has arrived, in order, and how much of the first piece has been consumed.
    arrived: VecDeque<Piece>,
    consumed: usize,
    advert: Option<Advert>,
    owes_size: bool,
}

/// What is left to do with the source's bytes.
enum Source {
    Free,
    ToSend(Range<u32>),
    ToAdvertise(u32),
    Advertised(Range<u32>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Open,
    /// A DisConn is to follow the source's bytes.
    Closing,
    Closed,
    Aborting,
    Aborted,
}

enum Piece {
    /// It holds a receive.
    Data(Vec<u8>),
    /// The bytes in a SrcAvail. Its receive is held until the advert is answered.
    Start(Vec<u8>),
    Sink(u32),
}

/// The other end's region, from its SrcAvail to our answer.
struct Advert {
    unread: Region,
    read: u32,
    /// The length of the RDMA read that is in flight.
    reading: Option<u32>,
}

impl Stream {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            credits: Credits::new(settings.own.count, settings.peers.count),
            source: Source::Free,
            sending: Direction::Open,
            receiving: Direction::Open,
            arrived: VecDeque::new(),
            consumed: 0,
            advert: None,
            owes_size: false,
        }
    }

    /// Whether the caller may fill the source.
    pub fn is_writable(&self) -> bool {
        matches!(self.source, Source::Free) && self.sending == Direction::Open
    }

    /// Sends so many bytes from the start of the source.
    pub fn write(&mut self, length: u32) {
        assert!(self.is_writable() && length <= self.settings.source.length);
        self.source = match length > self.settings.longest_buffered.max(self.room(SRC_AVAIL_SIZE)) {
            true => Source::ToAdvertise(length),
            false => Source::sending(0..length),
        };
    }

    /// Closes our direction, after what has been written.
    pub fn finish(&mut self) {
        if self.sending == Direction::Open {
            self.sending = Direction::Closing;
        }
    }

    /// Gives up both directions. The AbortConn needs a credit, so the caller must end the connection as well.
    pub fn abort(&mut self) {
        if self.sending != Direction::Aborted {
            self.sending = Direction::Aborting;
        }
    }

    pub fn readable(&self) -> Option<Readable<'_>> {
        Some(match self.arrived.front()? {
            Piece::Data(bytes) | Piece::Start(bytes) => Readable::Bytes(&bytes[self.consumed..]),
            Piece::Sink(length) => Readable::Sink(self.consumed..*length as usize),
        })
    }

    /// The reader has taken so many of the [`Self::readable`] bytes.
    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.arrived.front().is_some_and(|piece| piece.len() == self.consumed) {
            self.consumed = 0;
            if let Some(Piece::Data(_)) = self.arrived.pop_front() {
                self.credits.release();
            }
        }
    }

    /// Whether the other end has closed its direction, so that all its bytes have arrived.
    pub fn peer_has_finished(&self) -> bool {
        self.receiving == Direction::Closed
    }

    /// Whether no more messages will pass: both directions are closed, or either end has aborted.
    pub fn is_over(&self) -> bool {
        self.sending == Direction::Aborted || self.sending == Direction::Closed && self.peer_has_finished()
    }

    pub fn handle_message(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        let (header, message) = Message::parse(bytes)?;
        let has_data = matches!(message, Message::Data([_, ..]) | Message::SrcAvail(..));
        let out_of_turn = Violation::OutOfTurn(header.mid);
        let is_free_to_send = self.receiving == Direction::Open && self.advert.is_none();
        if (has_data || message == Message::DisConn) && !is_free_to_send {
            return Err(out_of_turn);
        }
        self.credits.handle_header(&header, has_data)?;
        match (message, &self.source) {
            // An advert may still be read after it has been cancelled, and its answer ends it either way.
            (Message::Data([]) | Message::SrcAvailCancel, _) => {}
            (Message::Data(bytes), _) => self.arrived.push_back(Piece::Data(bytes.to_vec())),
            (Message::SrcAvail(region, start), _) => {
                self.arrived.extend((!start.is_empty()).then(|| Piece::Start(start.to_vec())));
                self.advert =
                    Some(Advert { unread: region.after(start.len() as u32), read: 0, reading: None });
            }
            (Message::RdmaRdCompl(read), Source::Advertised(left)) if read as usize <= left.len() => {
                let left = left.start + read..left.end;
                self.source = if left.is_empty() { Source::Free } else { Source::Advertised(left) };
            }
            (Message::SendSm, Source::Advertised(left)) => self.source = Source::sending(left.clone()),
            (Message::ChRcvBuf(_), _) => self.owes_size = true,
            (Message::DisConn, _) => self.receiving = Direction::Closed,
            (Message::AbortConn, _) => self.sending = Direction::Aborted,
            (Message::RdmaRdCompl(_) | Message::SendSm | Message::ChRcvBufAck(_), _) => {
                return Err(out_of_turn);
            }
        }
        Ok(())
    }

    /// The bytes to fetch into the start of the sink. That waits until the reader has taken all before them.
    pub fn poll_read(&mut self) -> Option<Region> {
        let is_ready = self.arrived.is_empty() && !self.is_over();
        let advert = self.advert.as_mut().filter(|advert| is_ready && advert.reading.is_none())?;
        advert.reading =
            Some(advert.unread.length.min(self.settings.sink_size)).filter(|length| *length != 0);
        Some(Region { length: advert.reading?, ..advert.unread })
    }

    /// The last [`Self::poll_read`] has completed.
    pub fn handle_read(&mut self) {
        if let Some(advert) = &mut self.advert
            && let Some(length) = advert.reading.take()
        {
            (advert.unread, advert.read) = (advert.unread.after(length), advert.read + length);
            self.arrived.push_back(Piece::Sink(length));
        }
    }

    /// Writes the next message to send, and returns its length. `into` is as long as one of our own receives.
    pub fn poll_message(&mut self, source: &[u8], into: &mut [u8]) -> Option<usize> {
        if self.is_over() {
            return None;
        }
        let message = match self.sending {
            Direction::Aborting if !self.credits.allow_control() => return None,
            Direction::Aborting => {
                self.sending = Direction::Aborted;
                Message::AbortConn
            }
            _ => self.answer().or_else(|| self.data(source)).or_else(|| self.control())?,
        };
        Some(message.emit(self.credits.spend(), into))
    }

    /// Ends the other end's advert, which frees its receive.
    fn answer(&mut self) -> Option<Message<'static>> {
        let advert = self.advert.as_ref().filter(|_| self.credits.allow_answer())?;
        let message = match advert.unread.length {
            0 => Message::RdmaRdCompl(advert.read),
            _ if self.settings.sink_size == 0 && self.arrived.is_empty() => Message::SendSm,
            _ => return None,
        };
        self.advert = None;
        self.credits.release();
        Some(message)
    }

    fn data<'a>(&mut self, source: &'a [u8]) -> Option<Message<'a>> {
        match self.source {
            _ if !self.credits.allow_data() => None,
            Source::ToSend(Range { start, end }) => {
                let next = end.min(start + self.room(BSDH_SIZE));
                self.source = Source::sending(next..end);
                Some(Message::Data(&source[start as usize..next as usize]))
            }
            Source::ToAdvertise(length) => {
                let carried = self.room(SRC_AVAIL_SIZE);
                self.source = Source::Advertised(carried..length);
                Some(Message::SrcAvail(
                    Region { length, ..self.settings.source },
                    &source[..carried as usize],
                ))
            }
            Source::Free | Source::Advertised(_) => None,
        }
    }

    fn control(&mut self) -> Option<Message<'static>> {
        if !self.credits.allow_control() {
            None
        } else if std::mem::take(&mut self.owes_size) {
            Some(Message::ChRcvBufAck(self.settings.own.size))
        } else if self.sending == Direction::Closing && matches!(self.source, Source::Free) {
            self.sending = Direction::Closed;
            Some(Message::DisConn)
        } else {
            self.credits.need_update().then_some(Message::Data(&[]))
        }
    }

    /// How many bytes fit in a message after its headers.
    fn room(&self, headers: usize) -> u32 {
        self.settings.own.size.min(self.settings.peers.size) - headers as u32
    }
}

impl Source {
    fn sending(left: Range<u32>) -> Self {
        if left.is_empty() { Self::Free } else { Self::ToSend(left) }
    }
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Data(bytes) | Self::Start(bytes) => bytes.len(),
            Self::Sink(length) => *length as usize,
        }
    }
}
