//! Choosing between KVM and emulation.
//!
//! Inside another virtual machine `/dev/kvm` may open, and then fail on some instruction of the guest's kernel. So KVM is
//! tried with that kernel, and the result is kept for a day.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::qemu::Process;
use crate::{Kernel, Qemu, Transport, cache};

const DEVICE: &str = "/dev/kvm";
const VERDICT_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// A KVM that takes longer to boot a kernel is slower than emulation.
const TRIAL_LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Kvm,
    Tcg,
}

impl Accelerator {
    pub(crate) fn choose(wanted: Option<Self>, cpus: u16, qemu: &Qemu, kernel: &Kernel) -> Result<Self> {
        // The proxy deadlocks when two threads use it, and KVM has one for each processor.
        let suits_kvm = cpus == 1 || qemu.transport == Transport::VfioUser;
        if wanted == Some(Self::Kvm) {
            ensure!(suits_kvm, "with KVM, more than one processor needs a QEMU that has vfio-user");
            if let Some(fault) = kvm_fault(qemu, kernel) {
                bail!("KVM does not work here: {fault}");
            }
        }
        Ok(wanted.unwrap_or_else(|| {
            match suits_kvm
                && noted_verdict(qemu, kernel).unwrap_or_else(|| kvm_fault(qemu, kernel).is_none())
            {
                true => Self::Kvm,
                false => Self::Tcg,
            }
        }))
    }

    pub(crate) fn options(self, transport: Transport) -> [&'static str; 4] {
        // Emulated, `rep movsb` moves a byte at a time, and five levels of page tables only slow each miss.
        const EMULATED: &str = "max,-erms,-fsrm,-la57";
        match (self, transport) {
            (Self::Kvm, _) => ["-accel", "kvm", "-cpu", "host"],
            (Self::Tcg, Transport::Proxy) => ["-accel", "tcg,thread=single", "-cpu", EMULATED],
            (Self::Tcg, Transport::VfioUser) => ["-accel", "tcg", "-cpu", EMULATED],
        }
    }
}

/// Why KVM cannot run this kernel, if it cannot. This always makes a trial, since a busy machine can spoil one.
pub fn kvm_fault(qemu: &Qemu, kernel: &Kernel) -> Option<String> {
    if let Err(error) = File::options().read(true).write(true).open(DEVICE) {
        return Some(format!("cannot open {DEVICE}: {error}"));
    }
    let fault = trial(qemu, kernel).err().map(|error| error.to_string());
    let _ = note(qemu, kernel).map(|note| fs::write(note, fault.is_none().to_string()));
    fault
}

/// Whether KVM worked in a recent trial.
fn noted_verdict(qemu: &Qemu, kernel: &Kernel) -> Option<bool> {
    let note = note(qemu, kernel)?;
    let age = note.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    fs::read_to_string(note).ok()?.parse().ok().filter(|_| age < VERDICT_LIFE)
}

/// The device's file is made at each boot, so a verdict holds for one boot of one machine.
fn note(qemu: &Qemu, kernel: &Kernel) -> Option<PathBuf> {
    let key = cache::key(&[&qemu.program, &kernel.image, Path::new(DEVICE)]);
    Some(cache::folder().ok()?.join(format!("kvm-{key}")))
}

/// Boots the kernel with no root. If all is well, it gets as far as to complain of that.
fn trial(qemu: &Qemu, kernel: &Kernel) -> Result<()> {
    let (output, writer) = io::pipe()?;
    let mut command = qemu.bare_machine(&kernel.image, "quiet");
    command.args(Accelerator::Kvm.options(qemu.transport)).args(["-m", "256M"]);
    let _qemu = Process(command.stdout(writer.try_clone()?).stderr(writer).spawn()?);
    drop(command);
    let (sender, verdict) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = BufReader::new(output).lines().map_while(io::Result::ok);
        let signs = ["Kernel panic", "KVM internal error", "KVM: entry failed", "failed to initialize kvm"];
        sender.send(lines.find(|line| signs.iter().any(|sign| line.contains(sign))))
    });
    match verdict.recv_timeout(TRIAL_LIMIT) {
        Ok(Some(line)) if line.contains("Unable to mount root") => Ok(()),
        Ok(Some(line)) => bail!("a trial ended with \"{}\"", line.trim()),
        Ok(None) => bail!("QEMU ended during a trial"),
        Err(_) => bail!("a trial did not boot the kernel in {} s", TRIAL_LIMIT.as_secs()),
    }
}
