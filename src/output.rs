//! A file that a command writes, which a reader never sees half written unless it is meant to grow.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

use crate::console::unless_unread;
use crate::source;

pub struct OutputFile {
    /// What the file holds, for messages such as "cannot write the tables".
    what: &'static str,
    path: PathBuf,
    /// A pipe or a device is written to, never replaced.
    is_stream: bool,
}

impl OutputFile {
    /// Finds out whether the file can be written, before any work is done. `-` is standard output.
    pub fn prepare(what: &'static str, path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "cannot write {what} to {path:?}, which is a folder; name a file");
        if path == Path::new("-")
            || fs::metadata(path).is_ok_and(|found| !found.is_file())
            || path.starts_with("/dev/") && path.is_symlink()
        {
            return Ok(Self { what, path: path.to_owned(), is_stream: true });
        }
        let file =
            Self { what, path: path.canonicalize().unwrap_or_else(|_| path.to_owned()), is_stream: false };
        file.draft().with_context(|| file.cannot_write())?;
        Ok(file)
    }

    /// Prepares those of a command's outputs that were asked for. None may replace an input, or another of them.
    pub fn prepare_all<'a, const N: usize>(
        outputs: [(&'static str, Option<&Path>); N],
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<[Option<Self>; N]> {
        let (inputs, mut files) = (Vec::from_iter(inputs), [const { None::<Self> }; N]);
        for (index, (what, path)) in outputs.into_iter().enumerate() {
            let Some(path) = path else { continue };
            let file = Self::prepare(what, path)?;
            inputs.iter().try_for_each(|input| file.check_spares(input))?;
            files.iter().flatten().try_for_each(|other| file.check_apart_from(other))?;
            files[index] = Some(file);
        }
        Ok(files)
    }

    /// Fails if writing this file would replace `input`, or if that is a folder, the scan in it.
    pub fn check_spares(&self, input: &Path) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let Some(own) = identity(&self.path).filter(|_| !self.is_stream) else { return Ok(()) };
        let inputs = if input.is_dir() { source::scan_in(input) } else { vec![input.to_owned()] };
        let is_input = inputs.iter().any(|input| identity(input) == Some(own));
        ensure!(!is_input, "{}, since it is an input; name another file", self.cannot_write());
        Ok(())
    }

    fn check_apart_from(&self, other: &Self) -> Result<()> {
        let place = |file: &Self| {
            let path = std::path::absolute(&file.path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        };
        let is_same = self.is_standard_output() && other.is_standard_output()
            || self.path != Path::new("/dev/null")
                && place(self).is_some_and(|own| Some(own) == place(other));
        ensure!(!is_same, "{}, since {} goes there; name another file", self.cannot_write(), other.what);
        Ok(())
    }

    /// Whether the output is a pipe or a device, whose reader can hold the writing up.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub fn is_standard_output(&self) -> bool {
        ["-", "/dev/stdout"].map(Path::new).contains(&&*self.path)
    }

    /// Writes the whole file. A plain file is replaced in one step.
    pub fn write(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &mut dyn Write| {
            let mut buffered = BufWriter::new(file);
            contents(&mut buffered).and_then(|()| buffered.flush())
        };
        let written = if self.is_standard_output() {
            unless_unread(fill(&mut io::stdout().lock()))
        } else if self.is_stream {
            File::create(&self.path).and_then(|mut file| unless_unread(fill(&mut file)))
        } else {
            self.draft().and_then(|mut draft| {
                fill(&mut draft)?;
                Ok(draft.persist(&self.path).map(drop)?)
            })
        };
        written.with_context(|| self.cannot_write())
    }

    /// Opens the file itself, and not a draft, for output that is read while it grows.
    pub fn create(&self) -> Result<File> {
        match self.is_standard_output() {
            true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            false => File::create(&self.path),
        }
        .with_context(|| self.cannot_write())
    }

    /// A folder for work in progress, beside the file unless that is a stream.
    pub fn scratch_folder(&self) -> Result<TempDir> {
        let beside = if self.is_stream {
            std::env::temp_dir()
        } else {
            std::path::absolute(&self.path)?.with_file_name("")
        };
        tempfile::Builder::new().prefix(".softib-").tempdir_in(beside).with_context(|| self.cannot_write())
    }

    /// A temporary file beside the output, with the permissions of the file that it will replace.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let mut builder = tempfile::Builder::new();
        let draft =
            builder.prefix(".softib-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        fs::metadata(&self.path)
            .iter()
            .try_for_each(|old| draft.as_file().set_permissions(old.permissions()))?;
        Ok(draft)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {} to {:?}", self.what, self.path)
    }
}
