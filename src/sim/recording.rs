//! `softib run --record`: gathers what the programs noted into a traffic file.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use softib_control::folder;
use softib_kernel::recording::{self, MAX_REQUESTS, RecordedRequest, WHOLE};
use softib_plan::{count, grouped};
use softib_sim::traffic::{Recorded, write_recording};
use softib_wire::Sl;
use tempfile::TempDir;

use crate::output::OutputFile;

pub struct Recording {
    file: OutputFile,
    /// The folder for the programs' records. It is beside the output file, since a fabric's own folder may be small.
    notes: TempDir,
}

impl Recording {
    /// Devices that are opened from now on are recorded.
    pub fn start(file: OutputFile, fabric: &Path) -> Result<Self> {
        let notes = file.scratch_folder()?;
        fs::write(notes.path().join(WHOLE), "")
            .and_then(|()| std::os::unix::fs::symlink(notes.path(), fabric.join(folder::RECORDING)))
            .context("cannot start the recording")?;
        Ok(Self { file, notes })
    }

    /// Writes the traffic file. `before_waiting` is called if a reader may hold the writing up.
    pub fn finish(self, before_waiting: impl FnOnce()) -> Result<()> {
        let mut adapters = Vec::new();
        for file in fs::read_dir(self.notes.path())?.collect::<io::Result<Vec<_>>>()? {
            adapters.extend(
                recording::adapter_of(&file.file_name()).map(|(node, name)| (node, name, file.path())),
            );
        }
        let bytes =
            adapters.iter().map(|(.., path)| Ok(fs::metadata(path)?.len())).sum::<io::Result<u64>>()?;
        ensure!(
            bytes / size_of::<RecordedRequest>() as u64 <= MAX_REQUESTS,
            "nothing was recorded, since the programs made over {} requests, which is the limit; record a shorter run",
            grouped(MAX_REQUESTS)
        );
        ensure!(
            self.notes.path().join(WHOLE).exists(),
            "nothing was recorded, since a program could not write its part; the disk may be full, or its `ulimit -f` too low"
        );

        let positions: HashMap<_, _> = adapters.iter().map(|&(node, ..)| node).zip(0..).collect();
        let mut requests = Vec::new();
        for (.., path) in &adapters {
            for entry in recording::entries(&fs::read(path)?) {
                let [Some(&from), Some(&to)] = entry.nodes.map(|node| positions.get(&node)) else { continue };
                let RecordedRequest { clients, bytes, began, ended, polled, computed, .. } = entry;
                let (adapters, fetches, is_announced, sl) =
                    ([from, to], entry.fetches != 0, entry.is_announced != 0, Sl::new(entry.sl as u8));
                requests.push(Recorded {
                    clients,
                    adapters,
                    bytes,
                    fetches,
                    is_announced,
                    sl,
                    began,
                    ended,
                    polled,
                    computed,
                });
            }
        }
        let (names, total) = (Vec::from_iter(adapters.into_iter().map(|(_, name, _)| name)), requests.len());
        drop(self.notes);
        if self.file.is_stream() {
            before_waiting();
        }
        self.file.write(|out| write_recording(requests, &names, out))?;
        crate::tell(format_args!("recorded {}", count(total, "request")));
        Ok(())
    }
}
