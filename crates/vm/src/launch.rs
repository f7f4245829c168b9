//! Starts QEMU for one command.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use softib_pci::Function;
use softib_sys::process::pass_descriptor;

use crate::adapters::{Link, add_socket};
use crate::channel::WindowSize;
use crate::console::Console;
use crate::initramfs::{self, LIBRARIES_PATH};
use crate::modules::{self, Modules};
use crate::qemu::{Process, option, shared_memory};
use crate::session::{End, Session};
use crate::setup::{self, INIT_PATH, PORT_NAME, ROOT_TAG, Setup};
use crate::{Accelerator, Host, Job, Kernel, Qemu, streams};

const ROOT_MODULES: [&str; 5] = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"];
/// The first sleeps for a second as it resets each adapter, and the others are loaded meanwhile.
const ADAPTER_MODULES: [&str; 6] = ["mlx4_core", "ib_uverbs", "ib_umad", "rdma_ucm", "ib_ipoib", "mlx4_ib"];

/// These save time, above all under emulation. A guest has nothing to keep from the user who runs it.
const KERNEL_ARGUMENTS: &str =
    "mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable noreplace-smp audit=0";

/// QEMU closes its sockets a moment before it exits.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// The virtual machine that is to run a command.
pub struct Machine {
    pub qemu: Qemu,
    pub kernel: Kernel,
    /// `None` for KVM where it works.
    pub accelerator: Option<Accelerator>,
    pub mebibytes: u32,
    pub cpus: u16,
    /// Folders to lay over the root. The first is on top.
    pub overlays: Vec<PathBuf>,
    /// Folders in which the guest's writes reach the machine.
    pub writable: Vec<PathBuf>,
    /// Takes the kernel's log.
    pub console: Option<File>,
    pub qemu_arguments: Vec<OsString>,
}

/// Runs the job with this process's streams and signals, and returns its status once QEMU is gone.
pub fn run(
    mut machine: Machine,
    host: Host,
    job: Job,
    adapters: Vec<Box<dyn Function>>,
    warn: fn(&str),
) -> Result<ExitStatus> {
    for folder in machine.overlays.iter_mut().chain(&mut machine.writable) {
        *folder = fs::canonicalize(&folder).with_context(|| format!("cannot share {}", folder.display()))?;
        ensure!(folder.is_dir(), "cannot share {}: it is not a folder", folder.display());
        ensure!(folder.parent().is_some(), "cannot share /: name a folder in it");
    }
    // A folder must be mounted before those inside it.
    machine.writable.sort();
    let name = host.name.clone();
    let terminal = job.is_interactive.then(streams::window_size).flatten();
    let mut command = prepare(&machine, host, job, terminal)?;

    let port = add_socket(&mut command, "softib-port")?;
    command.args(["-device", "virtio-serial-pci,max_ports=2", "-device"]);
    command.arg(format!("virtserialport,chardev=softib-port,name={PORT_NAME}"));
    let links = Link::all_to(&mut command, machine.qemu.transport, adapters.len())?;
    let (output, writer) = io::pipe()?;
    command.args(&machine.qemu_arguments).stdout(writer.try_clone()?).stderr(writer);

    let session = Session::new(terminal.is_some())?;
    let cannot_run = || format!("cannot run {}", machine.qemu.program.display());
    let qemu = Process(command.spawn().with_context(cannot_run)?);
    // It holds QEMU's ends of the sockets.
    drop(command);
    let console = Console::read(output, machine.console);
    links.into_iter().zip(adapters).for_each(|(link, adapter)| link.serve(adapter, session.on_adapter_end()));

    let end = session.run(port, warn);
    let status = qemu.end(if matches!(end, Ok(End::Disconnected)) { EXIT_LIMIT } else { Duration::ZERO })?;
    let tail = console.finish();
    let with_tail = |what: String| match tail.is_empty() {
        true => anyhow!("{what}"),
        false => anyhow!("{what}. Its console ended with:\n  {}", tail.join("\n  ")),
    };
    match end? {
        End::Status(status) => Ok(status),
        End::Failed(why) => Err(anyhow!("in the guest on {name}: {why}")),
        End::Adapter(why) => Err(anyhow!("the guest on {name} was ended: {why}")),
        End::Stuck(why) => Err(with_tail(format!("the guest on {name} was ended: {why}"))),
        End::Disconnected => {
            Err(with_tail(match tail.iter().find_map(|line| line.split_once("Kernel panic")) {
                Some((_, why)) => format!("the kernel of the guest on {name} panicked{why}"),
                None if status.success() => format!("the guest on {name} shut down before its command ended"),
                None => format!("the QEMU of the guest on {name} died ({status})"),
            }))
        }
    }
}

fn prepare(machine: &Machine, host: Host, job: Job, terminal: Option<WindowSize>) -> Result<Command> {
    let Machine { qemu, kernel, overlays, writable, .. } = machine;
    let (accelerator, initramfs) = thread::scope(|scope| {
        let initramfs = scope.spawn(|| {
            let modules = Modules::of(kernel, overlays)?;
            let for_root = modules.files_for(&ROOT_MODULES)?.len();
            let files = modules.files_for(&[&ROOT_MODULES[..], &ADAPTER_MODULES].concat())?;
            let mut root_modules = Vec::from_iter(files.iter().map(|file| modules::name_of(file)));
            let mut module_folders = vec![modules.index.clone().into(), kernel.modules.clone().into()];
            module_folders.dedup();
            let setup = Setup {
                host,
                job,
                terminal,
                kernel_version: kernel.version.clone(),
                module_folders,
                adapter_modules: root_modules.split_off(for_root),
                root_modules,
                overlays: overlays.len(),
                writable: writable.iter().map(OsString::from).collect(),
            };
            initramfs::build(&setup, &modules, &files)
        });
        (Accelerator::choose(machine.accelerator, machine.cpus, qemu, kernel), initramfs.join())
    });
    let initramfs = initramfs.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;

    // The serial port is slow, so the kernel prints only its errors unless somebody will read the rest.
    let level = if machine.console.is_some() { "loglevel=7" } else { "quiet" };
    let arguments = format!("{level} {KERNEL_ARGUMENTS} rdinit={INIT_PATH} LD_LIBRARY_PATH={LIBRARIES_PATH}");
    let mut command = qemu.bare_machine(&kernel.image, &arguments);
    let initramfs = pass_descriptor(&mut command, initramfs);
    command.arg("-initrd").arg(format!("/proc/self/fd/{initramfs}"));
    command.args(accelerator?.options(qemu.transport)).args(shared_memory(machine.mebibytes));
    command.arg("-smp").arg(machine.cpus.to_string());

    let mut share = |tag: &str, access: &str, folder: &OsString| {
        let settings = format!("local,id={tag},security_model=none,multidevs=remap,{access}path=");
        command.arg("-fsdev").arg(option(&settings, folder));
        command.arg("-device").arg(format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}"));
    };
    share(ROOT_TAG, "readonly=on,", &"/".into());
    overlays
        .iter()
        .enumerate()
        .for_each(|(n, folder)| share(&setup::overlay_tag(n), "readonly=on,", &folder.into()));
    writable.iter().enumerate().for_each(|(n, folder)| share(&setup::writable_tag(n), "", &folder.into()));
    Ok(command)
}
