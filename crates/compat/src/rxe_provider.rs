//! Finds an rxe provider for a private copy of libibverbs, such as a Python wheel's, and binds it to that copy.
//!
//! A wheel renames its libibverbs, and bundles mlx5's provider at most. The machine's rxe provider asks the loader for
//! `libibverbs.so.1`, and so would register with the wrong library. An image of it is therefore changed to need no
//! libibverbs at all: each function that it imports from there becomes an absolute symbol at the copy's address.

use std::env;
use std::ffi::CStr;
use std::path::{Path, PathBuf};

use elf::ElfBytes;
use elf::abi::{SHN_ABS, SHT_DYNSYM, SHT_GNU_VERNEED, STB_LOCAL, STT_FUNC, VER_FLG_WEAK};
use elf::endian::NativeEndian;

pub const USUAL_NAME: &CStr = c"libibverbs.so.1";
/// Takes its place among the provider's needs. It is loaded already, and its name is shorter.
const LIBC: &CStr = c"libc.so.6";

/// A provider works only with a libibverbs whose private interface has the same version.
pub fn file_name(version: u32) -> String {
    format!("librxe-rdmav{version}.so")
}

/// The provider that was installed together with the libibverbs at `library`.
pub fn beside(library: &Path, version: u32) -> Option<PathBuf> {
    in_folder(library.parent()?, version)
}

/// Looks beside the library, then wherever the user's variables lead, and then among the machine's libraries.
pub fn find(library: &Path, version: u32) -> Option<PathBuf> {
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let listed = env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("lib"));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let machines =
        [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib64", "/usr/local/lib"].map(PathBuf::from);
    beside(library, version)
        .or_else(|| listed.chain(conda).chain(machines).find_map(|folder| in_folder(&folder, version)))
}

fn in_folder(folder: &Path, version: u32) -> Option<PathBuf> {
    let name = file_name(version);
    [folder.join("libibverbs").join(&name), folder.join(&name)].into_iter().find(|path| path.is_file())
}

/// The image of a provider whose imports from libibverbs are at the addresses that `address_of` gives.
pub fn bind(provider: &[u8], address_of: impl Fn(&CStr) -> Option<usize>) -> Result<Vec<u8>, String> {
    let mut image = provider.to_vec();
    let mut missing = None;
    let edits = edits(provider, |name| {
        address_of(name).unwrap_or_else(|| {
            missing = Some(format!("it needs {}, which that libibverbs lacks", name.to_string_lossy()));
            0
        })
    });
    let malformed = || "it is not a shared library that needs libibverbs".to_owned();
    for (offset, bytes) in edits.ok_or_else(malformed)? {
        let place = image.get_mut(offset..).and_then(|rest| rest.get_mut(..bytes.len()));
        place.ok_or_else(malformed)?.copy_from_slice(&bytes);
    }
    missing.map_or(Ok(image), Err)
}

/// Each offset in the file, with the bytes to put there.
fn edits(provider: &[u8], mut address_of: impl FnMut(&CStr) -> usize) -> Option<Vec<(usize, Vec<u8>)>> {
    let file = ElfBytes::<NativeEndian>::minimal_parse(provider).ok()?;
    let sections = file.section_headers()?;
    let section = |kind| sections.iter().find(|section| section.sh_type == kind);
    let (table, needs) = (section(SHT_DYNSYM)?, section(SHT_GNU_VERNEED)?);
    let texts = sections.get(table.sh_link as usize).ok()?.sh_offset as usize;
    let text = |offset: usize| CStr::from_bytes_until_nul(provider.get(texts.checked_add(offset)?..)?).ok();
    let word = |offset: usize| Some(u32::from_ne_bytes(*provider.get(offset..)?.first_chunk()?) as usize);

    let mut edits = Vec::new();
    let (symbols, versions) = (file.dynamic_symbol_table().ok()??.0, file.symbol_version_table().ok()??);
    for (index, symbol) in symbols.iter().enumerate() {
        if versions
            .get_requirement(index)
            .ok()?
            .is_some_and(|need| need.file.as_bytes() == USUAL_NAME.to_bytes())
        {
            let address = address_of(text(symbol.st_name as usize)?);
            // These are the fields of `Elf64_Sym` that follow the name. The loader looks up no local symbol.
            let fields =
                [&[STB_LOCAL << 4 | STT_FUNC, 0][..], &SHN_ABS.to_ne_bytes(), &address.to_ne_bytes()];
            edits.push((table.sh_offset as usize + index * 24 + 4, fields.concat()));
        }
    }

    // The offsets are those of `Elf64_Verneed` and `Elf64_Vernaux`. Each links to the next by a distance, or has 0.
    let chain = |first: usize| {
        std::iter::successors(Some(first), move |entry| {
            Some(entry + word(entry + 12).filter(|next| *next != 0)?)
        })
    };
    let need =
        chain(needs.sh_offset as usize).find(|need| word(need + 4).and_then(text) == Some(USUAL_NAME))?;
    edits.push((texts + word(need + 4)?, LIBC.to_bytes_with_nul().to_vec()));
    // libc has none of libibverbs' versions, and the loader lets a weak one be missing.
    edits.extend(
        chain(need + word(need + 8)?).map(|version| (version + 4, VER_FLG_WEAK.to_ne_bytes().to_vec())),
    );
    Some(edits)
}
