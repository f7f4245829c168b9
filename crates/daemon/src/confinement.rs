//! Gets the right to make network namespaces, or says why the machine refuses it.
//!
//! Without root that takes a user namespace. The daemon makes one for all its hosts, and not one for each, because
//! processes of sibling user namespaces may not copy into each other's memory. A process that is in a user namespace
//! cannot enter it again to regain its capabilities. So each keeps `CAP_SYS_ADMIN`, `CAP_NET_ADMIN` and `CAP_NET_RAW`
//! in it, and can go on from one host to another.

use std::path::Path;
use std::{fs, io, thread};

use anyhow::{Result, anyhow};
use rustix::io::Errno;
use softib_hostnet::namespaces::mounts;
use softib_sys::namespaces;
use softib_sys::tap::{self, Tap};

/// Without root, this moves the process to a user namespace. So call it before any thread is started.
pub fn claim_rights() -> Result<()> {
    if !namespaces::is_privileged() {
        namespaces::make_user_namespace().map_err(|error| refusal("user", &error))?;
    }
    on_own_thread(|| {
        namespaces::make_host("trial").map_err(|error| refusal("network", &error))?;
        Tap::create("trial", 0, [2, 0, 0, 0, 0, 1]).map(drop).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::NotFound => "; load the tun module, or give a container --device /dev/net/tun",
                io::ErrorKind::PermissionDenied => "; its usual mode is 0666",
                _ => "",
            };
            anyhow!("--netns needs {}, which cannot be used: {error}{advice}", tap::DEVICE)
        })
    })
}

/// A warning, where hosts cannot have their own `/etc/hosts` and list of interfaces.
pub fn try_mounts(fabric: &Path) -> Option<String> {
    let error = on_own_thread(|| {
        namespaces::make_host("trial")?;
        Ok::<_, io::Error>(mounts(fabric)?.apply()?)
    });
    Some(format!(
        "this machine forbids a mount ({}), so /sys/class/net may list the machine's interfaces, and static \
         programs may not know hosts' names",
        error.err()?
    ))
}

/// The namespaces that `work` makes end with the thread.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn refusal(kind: &str, error: &io::Error) -> anyhow::Error {
    let is = |sysctl: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(sysctl.replace('.', "/")))
            .is_ok_and(|text| text.trim() == value)
    };
    let is_filtered = fs::read_to_string("/proc/self/status").is_ok_and(|text| text.contains("Seccomp:\t2"));
    let why = match Errno::from_io_error(error) {
        Some(Errno::NOSPC) => {
            format!(
                "the sysctl user.max_{}_namespaces allows no more",
                kind.strip_suffix("work").unwrap_or(kind)
            )
        }
        Some(Errno::INVAL) => "the kernel was built without them".to_owned(),
        _ if is("kernel.unprivileged_userns_clone", "0") => {
            "the sysctl kernel.unprivileged_userns_clone is 0".into()
        }
        _ if is("kernel.apparmor_restrict_unprivileged_userns", "1") => {
            "the sysctl kernel.apparmor_restrict_unprivileged_userns is 1".to_owned()
        }
        _ if is_filtered => "a seccomp filter is in force, such as a container's default one".to_owned(),
        _ => "this process is in a chroot, or a security policy is in force".to_owned(),
    };
    anyhow!(
        "--netns needs a {kind} namespace, which this machine forbids ({error}): {why}. Without --netns, all but \
         IPoIB and EoIB works"
    )
}
