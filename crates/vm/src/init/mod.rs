//! A guest's first process, which is softib's own executable under another name.

mod command;
mod network;
mod root;

use std::ffi::CString;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getpid, setrlimit};

use crate::channel::{FromGuest, Sender};
use crate::setup::{INIT_PATH, MODULES_PATH, PORT_NAME, SETUP_PATH, Setup};

/// How long a virtio device may take to appear once its driver is loaded.
const DEVICE_LIMIT: Duration = Duration::from_secs(60);

pub fn is_called() -> bool {
    env::args_os().next().is_some_and(|name| name == INIT_PATH) && getpid().is_init()
}

const IPOIB: &str = "ib_ipoib";

/// Returns only if softib cannot be told of a failure. The kernel then panics, and softib shows the console.
pub fn run() -> Result<()> {
    let setup: Setup = postcard::from_bytes(&fs::read(SETUP_PATH)?)?;
    root::mount_kernel_folders()?;
    // They are out of reach once the root has changed.
    let (root_modules, adapter_modules) = (open(&setup.root_modules)?, open(&setup.adapter_modules)?);
    let ipoib = open(setup.adapter_modules.iter().find(|name| *name == IPOIB).cloned().as_slice())?;
    let (driver, upper_modules) = split_after_driver(adapter_modules);
    let driver = thread::spawn(move || load(driver));
    load(root_modules)?;
    let port = open_port()?;
    let softib = Sender::new(port.try_clone()?);
    let outcome = (|| {
        root::enter(&setup)?;
        let (early, late) = upper_modules.into_iter().partition(|(name, _)| !name.starts_with("mlx4"));
        load(early)?;
        driver.join().ok().context("the driver's thread panicked")??;
        load(late)?;
        if !network::has_every_interface(&setup.host) {
            reload(ipoib)?;
        }
        network::configure(&setup.host, |text| softib.send(&FromGuest::Warning(text)))?;
        setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None })?;
        command::run(&setup.job, setup.terminal, port, &softib)
    })();
    softib.send(&outcome.map_or_else(|error| FromGuest::Failed(format!("{error:#}")), FromGuest::Exited));
    // softib ends QEMU.
    loop {
        thread::park();
    }
}

/// Linux's IPoIB gives up on a port if it asks for the GID just as a manager's first Set has the GID cache rebuilt.
/// Only a guest that is short of processor time is still loading its drivers by then.
fn reload(ipoib: Vec<Module>) -> Result<()> {
    for (name, _) in &ipoib {
        rustix::system::delete_module(&CString::new(name.as_str())?, 0).context("cannot unload IPoIB")?;
    }
    load(ipoib)
}

type Module = (String, File);

fn open(names: &[String]) -> Result<Vec<Module>> {
    names.iter().map(|name| Ok((name.clone(), File::open(Path::new(MODULES_PATH).join(name))?))).collect()
}

/// The PCI driver with what it needs, and the rest.
fn split_after_driver(mut modules: Vec<Module>) -> (Vec<Module>, Vec<Module>) {
    let rest =
        modules.split_off(modules.iter().position(|(name, _)| name == "mlx4_core").map_or(0, |at| at + 1));
    (modules, rest)
}

fn load(modules: Vec<Module>) -> Result<()> {
    modules.into_iter().try_for_each(|(name, file)| match rustix::system::finit_module(file, c"", 0) {
        // The kernel may have asked `modprobe` for it meanwhile.
        Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot load the module {name}")),
    })
}

fn open_port() -> Result<File> {
    let is_ours = |port: &fs::DirEntry| {
        fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim_end() == PORT_NAME)
    };
    let open = || {
        let port = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().find(is_ours)?;
        File::options().read(true).write(true).open(Path::new("/dev").join(port.file_name())).ok()
    };
    wait_until(Instant::now() + DEVICE_LIMIT, open).context("softib's virtio-serial port did not appear")
}

fn wait_until<T>(deadline: Instant, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        match look() {
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}
