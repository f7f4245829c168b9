//! `softib vm`: a virtual machine that owns a host's ports.

mod adapters;
mod host;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use softib_pci::Function;
use softib_vm::{Accelerator, Attachment, KERNEL_VARIABLE, Kernel, Machine, Qemu, Transport};

use crate::console::{print, tell};
use crate::fabric::Running;
use crate::output::OutputFile;
use crate::run::pass_on;

const OVERLAY_VARIABLE: &str = "SOFTIB_OVERLAY";

#[derive(Args)]
pub struct Options {
    host: String,
    /// An unpacked kernel package, with boot/ and lib/modules/ [default: $SOFTIB_KERNEL, else this machine's own]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,
    /// Lay a folder of unpacked packages over the guest's root, above those in $SOFTIB_OVERLAY. Repeat it for more
    #[arg(long, value_name = "DIR")]
    overlay: Vec<PathBuf>,
    /// Let the guest's writes to this folder reach the machine. Repeat it for more
    #[arg(long, value_name = "DIR")]
    write: Vec<PathBuf>,
    /// Write the guest kernel's log to a file
    #[arg(long, value_name = "FILE")]
    console: Option<PathBuf>,
    /// What runs the guest's code [default: kvm where it works]
    #[arg(long, value_enum, ignore_case = true)]
    accel: Option<Accel>,
    /// The guest's memory, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = value_parser!(u32).range(256..=1 << 20))]
    memory: u32,
    /// The guest's processors
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=255))]
    cpus: u16,
    /// Give QEMU one more argument. Repeat it for each
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    qemu_arg: Vec<OsString>,
    /// Serve the host's adapters to a QEMU of your own, and print the arguments to give it
    #[arg(long, conflicts_with_all = ["kernel", "overlay", "write", "console", "accel", "cpus", "qemu_arg", "command"])]
    attach: bool,
    /// How QEMU reaches the adapters [default: the better one that $SOFTIB_QEMU or qemu-system-x86_64 has]
    #[arg(long, value_enum, ignore_case = true)]
    transport: Option<Protocol>,
    /// The command and its arguments [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Accel {
    Kvm,
    /// QEMU's emulation
    Tcg,
}

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    /// For QEMU 7.2
    Proxy,
    /// For QEMU 10.1 and later
    VfioUser,
}

pub fn run(fabric: &Running, options: Options) -> Result<ExitCode> {
    let host = fabric.prepare_host(&options.host)?;
    let transport = options.transport.map(|protocol| match protocol {
        Protocol::Proxy => Transport::Proxy,
        Protocol::VfioUser => Transport::VfioUser,
    });
    if options.attach {
        let found = || {
            Qemu::find().map(|qemu| qemu.transport).context("--attach needs --transport, or a QEMU to ask")
        };
        let transport = transport.map_or_else(found, Ok)?;
        return attach(adapters::open(fabric, &host)?, transport, options.memory);
    }
    let [console] = OutputFile::prepare_all([("the console", options.console.as_deref())], [])?;
    let kernel = Kernel::find(options.kernel.or_else(default_kernel).as_deref())?;
    let qemu = Qemu::find()?;
    let job = host::job(options.command)?;
    let adapters = adapters::open(fabric, &host)?;
    let description = host::describe(fabric, &host.name)?;
    let machine = Machine {
        qemu: Qemu { transport: transport.unwrap_or(qemu.transport), ..qemu },
        kernel,
        accelerator: options.accel.map(|accel| match accel {
            Accel::Kvm => Accelerator::Kvm,
            Accel::Tcg => Accelerator::Tcg,
        }),
        mebibytes: options.memory,
        cpus: options.cpus,
        overlays: [options.overlay, default_overlays()].concat(),
        writable: options.write,
        console: console.map(|file| file.create()).transpose()?,
        qemu_arguments: options.qemu_arg,
    };
    let warn = |text: &str| tell(format_args!("warning: {text}"));
    Ok(pass_on(softib_vm::run(machine, description, job, adapters, warn)?))
}

pub fn default_kernel() -> Option<PathBuf> {
    env::var_os(KERNEL_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

pub fn default_overlays() -> Vec<PathBuf> {
    let list = env::var_os(OVERLAY_VARIABLE).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

fn attach(adapters: Vec<Box<dyn Function>>, transport: Transport, mebibytes: u32) -> Result<ExitCode> {
    let attachment = Attachment::new(adapters, transport, mebibytes)?;
    let line = shlex::bytes::try_join(attachment.arguments.iter().map(|word| word.as_bytes()))?;
    print([line, vec![b'\n']].concat())?;
    attachment.serve().map(|()| ExitCode::SUCCESS)
}
