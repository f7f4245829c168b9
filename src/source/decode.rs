//! Undoes gzip and UTF-16 as a file is read. Each is known by the file's first bytes, whatever its name.

use std::io::{self, Chain, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// A tar archive's mark is within its first block.
const START: u64 = 512;
const UNSUPPORTED: [(&[u8], &str); 5] = [
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"BZh91AY&SY", "compressed with bzip2"),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive"),
    (b"Rar!\x1a\x07", "a RAR archive"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Anything that is no archive.
    File,
    Tar,
    Zip,
}

pub struct Decoded<'a> {
    pub reader: Box<dyn Read + 'a>,
    pub content: Content,
    /// Whether the reader gives other bytes than the file has.
    pub is_changed: bool,
}

pub fn decode<'a>(source: impl Read + 'a) -> io::Result<Decoded<'a>> {
    let (start, source) = peek(source)?;
    let is_compressed = start.starts_with(b"\x1f\x8b");
    let (start, reader) = match is_compressed {
        true => peek(Box::new(Gzip(MultiGzDecoder::new(source))) as Box<dyn Read>)?,
        false => peek(Box::new(source) as Box<dyn Read>)?,
    };
    if let Some((_, what)) = UNSUPPORTED.iter().find(|(mark, _)| start.starts_with(mark)) {
        return Err(io::Error::other(format!("it is {what}; unpack it, or use gzip or zip")));
    }
    let content = match start[..] {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Content::Zip,
        _ if start.get(257..262) == Some(b"ustar") && start.contains(&0) => Content::Tar,
        _ => Content::File,
    };
    let encoding = match start[..] {
        _ if content != Content::File => None,
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => None,
    };
    let reader: Box<dyn Read> = match encoding {
        Some(_) => Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).strip_bom(true).build(reader)),
        None => Box::new(reader),
    };
    Ok(Decoded { reader, content, is_changed: is_compressed || encoding.is_some() })
}

/// A stream whose start is given again.
type Rewound<R> = Chain<Cursor<Vec<u8>>, io::Take<R>>;

fn peek<R: Read>(mut source: R) -> io::Result<(Vec<u8>, Rewound<R>)> {
    let mut start = Vec::new();
    source.by_ref().take(START).read_to_end(&mut start)?;
    // A terminal reports its end only once.
    let rest = source.take(if start.len() as u64 == START { u64::MAX } else { 0 });
    Ok((start.clone(), Cursor::new(start).chain(rest)))
}

/// Says what the decoder's errors mean.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => {
                io::Error::other(format!("its gzip data is damaged or cut short ({error}); copy it again"))
            }
        })
    }
}
