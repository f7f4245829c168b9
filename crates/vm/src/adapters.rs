//! Connects adapters to a QEMU, and serves each on a thread of its own.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use serde_json::json;
use softib_pci::{Error, Function, Qtest, proxy, vfio_user, wait_for};
use softib_sys::process::pass_descriptor;

/// A way for QEMU to reach a device in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Proxy,
    VfioUser,
}

impl Transport {
    /// QEMU's name for it.
    pub fn device(self) -> &'static str {
        match self {
            Self::Proxy => "x-pci-proxy-dev",
            Self::VfioUser => "vfio-user-pci",
        }
    }
}

pub const QTEST_OBJECT: &str = "qtest,id=softib-qtest,chardev=softib-qtest,log=none";

/// Our end of one adapter's connection.
pub enum Link {
    Proxy(UnixStream, Arc<Qtest>),
    VfioUser(UnixListener),
}

impl Link {
    /// Adds `count` adapters to a QEMU that is yet to start. Nothing stays in the file system.
    pub fn all_to(qemu: &mut Command, transport: Transport, count: usize) -> Result<Vec<Self>> {
        if transport == Transport::VfioUser {
            return (0..count).map(|_| Self::by_vfio_user(qemu)).collect();
        }
        let qtest = Arc::new(Qtest::new(add_socket(qemu, "softib-qtest")?));
        qemu.args(["-object", QTEST_OBJECT]);
        let link = |number| {
            let (ours, theirs) = UnixStream::pair()?;
            let fd = pass_descriptor(qemu, theirs.into());
            qemu.arg("-device").arg(format!("{},id=softib{number},fd={fd}", transport.device()));
            Ok(Self::Proxy(ours, qtest.clone()))
        };
        (0..count).map(link).collect()
    }

    /// QEMU refuses a socket that is given as a descriptor. It can connect through a descriptor of the socket's file,
    /// though, even when that file has no name any more.
    fn by_vfio_user(qemu: &mut Command) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let path = folder.path().join("adapter");
        let listener = listen(&path)?;
        let fd =
            pass_descriptor(qemu, rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
        qemu.arg("-device").arg(vfio_user_device(&format!("/proc/self/fd/{fd}")));
        Ok(Self::VfioUser(listener))
    }

    /// `ended` is called when QEMU disconnects, or with the reason why the adapter has failed.
    pub fn serve(
        self,
        mut function: Box<dyn Function>,
        ended: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) {
        thread::spawn(move || {
            let outcome = match self {
                Self::Proxy(socket, qtest) => proxy::serve(&mut *function, socket, &qtest),
                Self::VfioUser(listener) => wait_for(&mut *function, listener.as_fd())
                    .and_then(|()| vfio_user::serve(&mut *function, listener.accept()?.0)),
            };
            drop(function);
            ended(outcome);
        });
    }
}

/// Gives QEMU a character device with this id, and returns its other end.
pub fn add_socket(qemu: &mut Command, id: &str) -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let fd = pass_descriptor(qemu, theirs.into());
    qemu.arg("-chardev").arg(format!("socket,id={id},fd={fd}"));
    Ok(ours)
}

pub fn listen(path: &Path) -> Result<UnixListener> {
    UnixListener::bind(path).with_context(|| format!("cannot listen at {}", path.display()))
}

pub fn vfio_user_device(socket: &str) -> String {
    json!({ "driver": Transport::VfioUser.device(), "socket": { "type": "unix", "path": socket } })
        .to_string()
}
