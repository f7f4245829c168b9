//! Choosing between KVM and emulation.
//!
//! Inside another virtual machine `/dev/kvm` may open, and then fail on some instruction of the guest's kernel. So KVM is
//! tried with that kernel, and the result is kept until the machine restarts.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::qemu::Process;
use crate::{Kernel, Qemu, Transport, cache};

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
    if let Err(error) = File::options().read(true).write(true).open("/dev/kvm") {
        return Some(format!("cannot open /dev/kvm: {error}"));
    }
    let fault = trial(qemu, kernel).err().map(|error| error.to_string());
    if let Some((note, boot)) = note_and_boot(qemu, kernel) {
        let _ = fs::write(note, format!("{boot}{}", fault.is_none()));
    }
    fault
}

/// Whether KVM worked in the last trial since the machine started.
fn noted_verdict(qemu: &Qemu, kernel: &Kernel) -> Option<bool> {
    let (note, boot) = note_and_boot(qemu, kernel)?;
    fs::read_to_string(note).ok()?.strip_prefix(&boot)?.parse().ok()
}

fn note_and_boot(qemu: &Qemu, kernel: &Kernel) -> Option<(PathBuf, String)> {
    let note =
        cache::folder().ok()?.join(format!("kvm-trial-{}", cache::key(&[&qemu.program, &kernel.image])));
    Some((note, fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?))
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
