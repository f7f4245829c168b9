//! Serves adapters to a QEMU that the user starts.
//!
//! The proxy takes its socket only as a descriptor, which no plain option can give. So that QEMU starts paused, with a
//! monitor that connects to us. We pass it the descriptors, add the devices, and let it run.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, bail};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use softib_pci::{Function, Qtest, wait_for};
use tempfile::TempDir;

use crate::Transport;
use crate::adapters::{Link, QTEST_OBJECT, listen, vfio_user_device};
use crate::qemu::{option, shared_memory};

pub struct Attachment {
    /// What the user is to give QEMU.
    pub arguments: Vec<OsString>,
    functions: Vec<Box<dyn Function>>,
    listeners: Listeners,
    signals: Signals,
    folder: TempDir,
}

enum Listeners {
    Proxy { monitor: UnixListener, qtest: UnixListener },
    VfioUser(Vec<UnixListener>),
}

type Outcomes = mpsc::Sender<Result<()>>;

impl Attachment {
    pub fn new(functions: Vec<Box<dyn Function>>, transport: Transport, mebibytes: u32) -> Result<Self> {
        let signals =
            Signals::new([SIGHUP, SIGINT, SIGTERM].iter().filter(|n| !softib_sys::process::ignores(**n)))?;
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("softib-vm-").permissions(private).tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let mut arguments = Vec::from(shared_memory(mebibytes).map(OsString::from));
        let listeners = match transport {
            Transport::Proxy => {
                let [monitor, qtest] = ["softib-monitor", "softib-qtest"].map(|id| {
                    let path = folder.path().join(id);
                    arguments.extend(["-chardev".into(), option(&format!("socket,id={id},path="), &path)]);
                    listen(&path)
                });
                let monitor_options = ["-mon", "chardev=softib-monitor,mode=control", "-S"];
                arguments
                    .extend(["-object", QTEST_OBJECT].into_iter().chain(monitor_options).map(OsString::from));
                Listeners::Proxy { monitor: monitor?, qtest: qtest? }
            }
            Transport::VfioUser => {
                let listener = |number| {
                    let path = folder.path().join(format!("adapter{number}"));
                    let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
                    arguments.extend(["-device".into(), vfio_user_device(text).into()]);
                    listen(&path)
                };
                Listeners::VfioUser((0..functions.len()).map(listener).collect::<Result<_>>()?)
            }
        };
        Ok(Self { arguments, functions, listeners, signals, folder })
    }

    /// Returns when QEMU has come and gone, or at a signal.
    pub fn serve(self) -> Result<()> {
        let Self { functions, listeners, mut signals, folder: _folder, .. } = self;
        let (outcomes, first) = mpsc::channel();
        let at_signal = outcomes.clone();
        thread::spawn(move || signals.forever().next().map(|_| at_signal.send(Ok(()))));
        match listeners {
            Listeners::VfioUser(listeners) => {
                serve_all(listeners.into_iter().map(Link::VfioUser), functions, &outcomes);
            }
            Listeners::Proxy { monitor, qtest } => {
                thread::spawn(move || {
                    add_proxies(functions, &monitor, &qtest, &outcomes)
                        .map_err(|error| outcomes.send(Err(error)))
                });
            }
        }
        first.recv()?
    }
}

fn serve_all(links: impl Iterator<Item = Link>, functions: Vec<Box<dyn Function>>, outcomes: &Outcomes) {
    for (link, function) in links.zip(functions) {
        let outcomes = outcomes.clone();
        link.serve(function, move |outcome| drop(outcomes.send(outcome.map_err(|error| anyhow!("{error}")))));
    }
}

fn add_proxies(
    mut functions: Vec<Box<dyn Function>>,
    monitor: &UnixListener,
    qtest: &UnixListener,
    outcomes: &Outcomes,
) -> Result<()> {
    // An adapter that loses its host says so at once, and the others wait for no guest after that.
    thread::scope(|scope| {
        for function in &mut functions {
            scope.spawn(|| {
                wait_for(&mut **function, qtest.as_fd())
                    .map_err(|error| outcomes.send(Err(anyhow!("{error}"))))
            });
        }
    });
    let qtest = Arc::new(Qtest::new(qtest.accept()?.0));
    let mut monitor = Monitor(BufReader::new(monitor.accept()?.0));
    let pairs = functions.iter().map(|_| UnixStream::pair()).collect::<io::Result<Vec<_>>>()?;
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    // QEMU reads a device's configuration space as it adds the device.
    serve_all(ours.into_iter().map(|socket| Link::Proxy(socket, qtest.clone())), functions, outcomes);
    monitor.execute("qmp_capabilities", json!({}), &[])?;
    for (number, socket) in theirs.iter().enumerate() {
        let id = format!("softib{number}");
        monitor.execute("getfd", json!({ "fdname": id }), &[socket.as_fd()])?;
        monitor.execute(
            "device_add",
            json!({ "driver": Transport::Proxy.device(), "id": id, "fd": id }),
            &[],
        )?;
    }
    monitor.execute("cont", json!({}), &[])
}

/// A connection that speaks QMP.
struct Monitor(BufReader<UnixStream>);

impl Monitor {
    fn execute(&mut self, command: &str, arguments: Value, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let line = json!({ "execute": command, "arguments": arguments }).to_string() + "\n";
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(fds));
        }
        let ended = || format!("QEMU ended before it answered {command}");
        sendmsg(self.0.get_ref(), &[IoSlice::new(line.as_bytes())], &mut control, SendFlags::NOSIGNAL)
            .with_context(ended)?;
        // The other lines are the greeting and events.
        for line in self.0.by_ref().lines() {
            let reply: Value =
                serde_json::from_str(&line.with_context(ended)?).context("QEMU's monitor sent no JSON")?;
            if let Some(why) = reply["error"]["desc"].as_str() {
                bail!("QEMU refused {command}: {why}");
            } else if reply.get("return").is_some() {
                return Ok(());
            }
        }
        bail!(ended())
    }
}
