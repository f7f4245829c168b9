//! The answer to a request: one record, a table of them, or a refusal.

use std::marker::PhantomData;

use softib_wire::mad::{MAD_SIZE, Method, Status};
use softib_wire::sa::{DATA_SIZE, HEADER_SIZE, Record, SaHeader, status};

/// The most bytes of records in one answer: 524,288 paths, or 466,033 PortInfoRecords. A query that
/// covers more gets the status "no resources", and must be narrowed.
const MAX_REPLY_SIZE: usize = 32 << 20;

/// A response's bytes, or the status that refuses the request.
pub(crate) type Answer = Result<Vec<u8>, Status>;

fn response(request: &SaHeader, status: Status) -> SaHeader {
    let method = request.method.response().unwrap_or(request.method);
    SaHeader {
        class_version: request.class_version,
        transaction: request.transaction,
        modifier: request.modifier,
        status,
        ..SaHeader::request(method, request.attribute, request.component_mask)
    }
}

fn success<R: Record>(request: &SaHeader) -> SaHeader {
    SaHeader {
        attribute: R::ATTRIBUTE,
        attribute_offset: R::SIZE as u16 / 8,
        ..response(request, Status::OK)
    }
}

pub(crate) fn single<R: Record>(request: &SaHeader, record: &R) -> Vec<u8> {
    success::<R>(request).with(record).to_vec()
}

/// A refusal repeats the request's data, and is never segmented.
pub(crate) fn refusal(request: &SaHeader, data: &[u8], status: Status) -> Vec<u8> {
    let mut bytes = [&response(request, status).emit(), &data[..data.len().min(DATA_SIZE)]].concat();
    bytes.resize(MAD_SIZE, 0);
    bytes
}

/// The records that answer a Get, a GetTable or a GetMulti.
pub(crate) struct Table<R> {
    request: SaHeader,
    /// Room for the header, and then the records.
    bytes: Vec<u8>,
    record: PhantomData<R>,
}

impl<R: Record> Table<R> {
    pub const MAX_RECORDS: usize = MAX_REPLY_SIZE / R::SIZE;

    pub fn new(request: &SaHeader) -> Self {
        Self { request: *request, bytes: vec![0; HEADER_SIZE], record: PhantomData }
    }

    /// Refuses, before any work is done, a query that would have to look at too many records.
    pub fn covering(request: &SaHeader, candidates: usize) -> Result<Self, Status> {
        if candidates > Self::MAX_RECORDS { Err(status::NO_RESOURCES) } else { Ok(Self::new(request)) }
    }

    pub fn len(&self) -> usize {
        (self.bytes.len() - HEADER_SIZE) / R::SIZE
    }

    pub fn is_for_get(&self) -> bool {
        self.request.method == Method::GET
    }

    pub fn push(&mut self, record: &R) -> Result<(), Status> {
        match self.len() {
            1 if self.is_for_get() => return Err(status::TOO_MANY_RECORDS),
            count if count == Self::MAX_RECORDS => return Err(status::NO_RESOURCES),
            _ => {}
        }
        let start = self.bytes.len();
        self.bytes.resize(start + R::SIZE, 0);
        record.encode(&mut self.bytes[start..]);
        Ok(())
    }

    /// Adds the last records, and makes the response.
    pub fn finish_with(mut self, records: impl IntoIterator<Item = R>) -> Answer {
        records.into_iter().try_for_each(|record| self.push(&record))?;
        self.finish()
    }

    /// An empty table is a success, but a Get that finds nothing is not.
    pub fn finish(mut self) -> Answer {
        let mut header = success::<R>(&self.request);
        match (self.is_for_get(), self.len()) {
            (true, 0) => return Err(status::NO_RECORDS),
            (true, _) => self.bytes.resize(MAD_SIZE, 0),
            (false, 0) => header = SaHeader { attribute_offset: 0, ..header.segmented() },
            (false, _) => header = header.segmented(),
        }
        self.bytes[..HEADER_SIZE].copy_from_slice(&header.emit());
        Ok(self.bytes)
    }
}
