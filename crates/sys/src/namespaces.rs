//! Making and entering the namespaces that give a host its own network and name.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::io::Result;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

/// What a host's programs keep in our user namespace: the rights to enter another host, and to manage the network
/// of their own. All have the same, since Linux lets none reach the memory of a process that has more.
const KEPT: CapabilitySet =
    CapabilitySet::SYS_ADMIN.union(CapabilitySet::NET_ADMIN).union(CapabilitySet::NET_RAW);

fn unshare(flags: UnshareFlags) -> Result<()> {
    // SAFETY: only `FILES` could leave a thread with descriptors that others cannot use, and no caller passes it.
    unsafe { thread::unshare_unsafe(flags) }
}

/// Whether network namespaces can be made with no user namespace.
pub fn is_privileged() -> bool {
    thread::capabilities(None).is_ok_and(|own| own.effective.contains(KEPT))
}

/// Moves this process, which has one thread, to a new user namespace, where it is the same user.
pub fn make_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(keep_capabilities()?)
}

fn keep_capabilities() -> Result<()> {
    // Root gets them all back with each program that it runs.
    if geteuid().is_root() {
        return Ok(());
    }
    thread::set_capabilities(None, CapabilitySets { effective: KEPT, permitted: KEPT, inheritable: KEPT })?;
    KEPT.iter().try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))
}

/// Moves this thread to a new network namespace, with a name of its own.
pub fn make_host(name: &str) -> io::Result<()> {
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWUTS)?;
    Ok(rustix::system::sethostname(name.as_bytes())?)
}

/// This thread's user, network and name namespaces, as [`HostNamespaces`] takes them.
pub fn own() -> io::Result<[OwnedFd; 3]> {
    let open = |kind| fs::File::open(format!("/proc/thread-self/ns/{kind}")).map(OwnedFd::from);
    Ok([open("user")?, open("net")?, open("uts")?])
}

/// Makes the files that programs read directly agree with this thread's network namespace.
#[derive(Clone, Debug)]
pub struct Mounts {
    /// What stands in for `/etc/hosts`.
    pub names: CString,
    /// An empty folder, where a sysfs is mounted for a moment.
    pub scratch: CString,
    /// Its folders that list interfaces, each with the place that it covers.
    pub listings: [(CString, &'static CStr); 2],
}

impl Mounts {
    /// It allocates nothing. The machine's mounts are left alone.
    pub fn apply(&self) -> Result<()> {
        unshare(UnshareFlags::NEWNS)?;
        mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let names = mount::mount_bind(&*self.names, c"/etc/hosts");
        // Linux refuses a writable sysfs where the first one is not.
        let sysfs = |flags| mount::mount(c"sysfs", &*self.scratch, c"sysfs", flags, None);
        sysfs(MountFlags::empty()).or_else(|_| sysfs(MountFlags::RDONLY))?;
        let listings = self.listings.iter().try_for_each(|(from, over)| mount::mount_bind(&**from, *over));
        mount::unmount(&*self.scratch, UnmountFlags::DETACH).and(listings).and(names)
    }
}

/// The way into a host's namespaces.
#[derive(Debug)]
pub struct HostNamespaces {
    /// `None` where the process is in it already, which Linux would refuse.
    user: Option<OwnedFd>,
    others: [OwnedFd; 2],
    mounts: Mounts,
}

impl HostNamespaces {
    /// `None` if this thread is on that host.
    pub fn to([user, network, name]: [OwnedFd; 3], mounts: Mounts) -> io::Result<Option<Self>> {
        let is_own = |namespace: &OwnedFd, kind| -> io::Result<bool> {
            let own = rustix::fs::stat(format!("/proc/thread-self/ns/{kind}"))?;
            Ok(rustix::fs::fstat(namespace)?.st_ino == own.st_ino)
        };
        let user = (!is_own(&user, "user")?).then_some(user);
        Ok((!is_own(&network, "net")?).then_some(Self { user, others: [network, name], mounts }))
    }

    /// The process must have one thread.
    pub fn enter(&self) -> Result<()> {
        for namespace in self.user.iter().chain(&self.others) {
            thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }
        // Where mounts are forbidden, the fabric has said so as it started.
        let _ = self.mounts.apply();
        self.user.as_ref().map_or(Ok(()), |_| keep_capabilities())
    }

    pub fn enter_before(self, command: &mut Command) {
        // SAFETY: `enter` only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || Ok(self.enter()?)) };
    }
}
