//! What an executable or a library says about its own code: symbols, and DWARF's functions and lines.
//!
//! The tables are copied, since a mapping would fault if the file were cut short. The daemon serves nobody while it
//! reads, so tables that are too large are done without.

use std::fmt;
use std::fs::File;
use std::rc::Rc;

use addr2line::{Context, demangle_auto};
use elf::ElfStream;
use elf::abi::{ELFCOMPRESS_ZLIB, PF_X, PT_LOAD, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use elf::endian::AnyEndian;
use elf::section::SectionHeader;
use elf::segment::ProgramHeader;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;
use gimli::{Dwarf, EndianRcSlice, RunTimeEndian, SectionId};
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use softib_verbs::CodePlace;

const MOST_SYMBOL_BYTES: u64 = 64 << 20;
const MOST_DWARF_BYTES: u64 = 128 << 20;
/// The name of a template's instance can fill pages.
const LONGEST_NAME: usize = 200;

type Elf = ElfStream<AnyEndian, File>;

pub struct Module {
    code: Vec<ProgramHeader>,
    symbols: Option<Symbols>,
    dwarf: Option<Context<EndianRcSlice<RunTimeEndian>>>,
    bytes: u64,
}

/// A function that is running, and where in it.
pub struct Frame {
    pub function: String,
    position: Position,
}

enum Position {
    /// The file's name has no folder.
    Line { file: String, line: u32 },
    /// From the function's start.
    Offset { module: String, offset: u64 },
}

impl Module {
    pub fn read(file: File) -> Option<Self> {
        let mut elf = Elf::open_stream(file).ok()?;
        let is_code = |segment: &ProgramHeader| segment.p_type == PT_LOAD && segment.p_flags & PF_X != 0;
        let code = elf.segments().iter().copied().filter(is_code).collect();
        let (mut symbol_room, mut dwarf_room) = (MOST_SYMBOL_BYTES, MOST_DWARF_BYTES);
        let symbols = Symbols::read(&mut elf, &mut symbol_room);
        let dwarf = read_dwarf(&mut elf, &mut dwarf_room);
        let bytes = MOST_SYMBOL_BYTES - symbol_room + MOST_DWARF_BYTES - dwarf_room;
        Some(Self { code, symbols, dwarf, bytes })
    }

    /// The size of its tables.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The functions that are running when a call returns to `place`: the innermost, and those that it is inlined in.
    pub fn frames(&self, place: &CodePlace) -> Option<Vec<Frame>> {
        // A return address may belong to the next line, or the next function. The byte before it is in the call.
        let call = self.address_of(place.offset.checked_sub(1)?)?;
        let symbol = self.symbols.as_ref().and_then(|symbols| symbols.function_at(call));
        let frames = self.source_frames(call, symbol.as_ref().map(|(name, _)| name.as_str()));
        frames.filter(|frames| !frames.is_empty()).or_else(|| {
            let (function, offset) = symbol?;
            let position = Position::Offset { module: last_part(&place.module), offset: offset + 1 };
            Some(vec![Frame { function, position }])
        })
    }

    fn address_of(&self, offset: u64) -> Option<u64> {
        self.code.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.p_offset).filter(|within| *within < segment.p_filesz)?;
            segment.p_vaddr.checked_add(within)
        })
    }

    /// `symbol` names the function where DWARF has only lines.
    fn source_frames(&self, address: u64, symbol: Option<&str>) -> Option<Vec<Frame>> {
        let mut found = self.dwarf.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let frames = std::iter::from_fn(|| found.next().ok()?).filter_map(|frame| {
            let function = frame.function.and_then(|name| Some(shortened(&name.demangle().ok()?)));
            let location = frame.location?;
            let position = Position::Line { file: last_part(location.file?), line: location.line? };
            Some(Frame { function: function.or(symbol.map(str::to_owned))?, position })
        });
        Some(frames.collect())
    }
}

impl Frame {
    pub fn file(&self) -> Option<&str> {
        match &self.position {
            Position::Line { file, .. } => Some(file),
            Position::Offset { .. } => None,
        }
    }

    pub fn has_line(&self) -> bool {
        self.file().is_some()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.position {
            Position::Line { file, line } => write!(f, "{} ({file}:{line})", self.function),
            Position::Offset { module, offset } => write!(f, "{}+{offset:#x} ({module})", self.function),
        }
    }
}

struct Symbols {
    /// The address, the size and the place in `names` of each function, by address.
    functions: Vec<(u64, u64, u32)>,
    names: Rc<[u8]>,
}

impl Symbols {
    /// The full table, or else the one that is left in a stripped file.
    fn read(elf: &mut Elf, room: &mut u64) -> Option<Self> {
        [SHT_SYMTAB, SHT_DYNSYM].into_iter().find_map(|kind| {
            let table = *elf.section_headers().iter().find(|section| section.sh_type == kind)?;
            let names = *elf.section_headers().get(table.sh_link as usize)?;
            if table.sh_size.saturating_add(names.sh_size) > *room {
                return None;
            }
            let (table, names) = (read_section(elf, &table, room)?, read_section(elf, &names, room)?);
            let mut functions: Vec<_> = SymbolTable::new(elf.ehdr.endianness, elf.ehdr.class, &table)
                .iter()
                .filter(|symbol| symbol.st_symtype() == STT_FUNC && symbol.st_size != 0)
                .map(|symbol| (symbol.st_value, symbol.st_size, symbol.st_name))
                .collect();
            functions.sort_unstable();
            Some(Self { functions, names })
        })
    }

    /// Its name, and how far into it the address is.
    fn function_at(&self, address: u64) -> Option<(String, u64)> {
        let after = self.functions.partition_point(|(start, ..)| *start <= address);
        let &(start, _, name) =
            self.functions[..after].last().filter(|(start, size, _)| address - start < *size)?;
        let name = String::from_utf8_lossy(StringTable::new(&self.names).get_raw(name as usize).ok()?);
        Some((shortened(&demangle_auto(name, None)), address - start))
    }
}

fn read_dwarf(elf: &mut Elf, room: &mut u64) -> Option<Context<EndianRcSlice<RunTimeEndian>>> {
    let mut sections = |id: SectionId| {
        // These say where variables are, and are often the largest.
        let is_needed = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
        let bytes = match elf.section_header_by_name(id.name()).ok().flatten().copied().filter(|_| is_needed)
        {
            Some(section) => read_section(elf, &section, room).ok_or(())?,
            None => Rc::default(),
        };
        Ok::<_, ()>(EndianRcSlice::new(bytes, RunTimeEndian::default()))
    };
    Context::from_dwarf(Dwarf::load(&mut sections).ok()?).ok()
}

/// Takes the section's size from `room`. `None` if it does not fit.
fn read_section(elf: &mut Elf, section: &SectionHeader, room: &mut u64) -> Option<Rc<[u8]>> {
    if section.sh_size > *room {
        return None;
    }
    let bytes: Rc<[u8]> = match elf.section_data(section).ok()? {
        (bytes, None) => bytes.into(),
        (bytes, Some(packing)) if packing.ch_type == ELFCOMPRESS_ZLIB && packing.ch_size <= *room => {
            decompress_to_vec_zlib_with_limit(bytes, *room as usize).ok()?.into()
        }
        _ => return None,
    };
    *room -= bytes.len() as u64;
    Some(bytes)
}

fn last_part(path: &str) -> String {
    shortened(path.rsplit('/').next().unwrap_or(path))
}

fn shortened(name: &str) -> String {
    name.char_indices()
        .nth(LONGEST_NAME)
        .map_or_else(|| name.to_owned(), |(end, _)| format!("{}...", &name[..end]))
}
