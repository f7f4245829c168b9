//! What `softib vm` needs. Nothing else does, so whatever is lacking is only a note.

use softib_vm::{Kernel, Qemu, Transport, find_kmod, kvm_fault};

use super::Check;
use super::packages::Package;
use crate::vm::{default_kernel, default_overlays};

const QEMU: Package = Package("qemu-system-x86", "qemu-system-x86-core");
const KMOD: Package = Package("kmod", "kmod");

pub fn checks() -> Vec<Check> {
    let lacking =
        |name, why: String, remedy: String| Check::note(name, format!("{why}; only guests need it"), remedy);
    let (qemu, kernel) = (Qemu::find(), Kernel::find(default_kernel().as_deref()));
    let mut checks = vec![
        match &qemu {
            Ok(Qemu { program, transport }) => {
                let way = if *transport == Transport::VfioUser { "vfio-user" } else { "the PCI proxy" };
                Check::ok("QEMU", format!("{} has {way}", program.display()))
            }
            Err(error) => lacking("QEMU", format!("{error:#}"), QEMU.how_to_get()),
        },
        match &kernel {
            Ok(kernel) => Check::ok("guest kernel", format!("guests boot {}", kernel.image.display())),
            Err(error) => lacking(
                "guest kernel",
                format!("{error:#}"),
                "unpack a kernel package, as with `dpkg -x linux-image-*.deb DIR`, and set SOFTIB_KERNEL to DIR".into(),
            ),
        },
        match find_kmod(&default_overlays()) {
            Some(kmod) => Check::ok("modprobe", format!("kmod is {}", kmod.display())),
            None => lacking("modprobe", "there is no kmod".into(), KMOD.how_to_get()),
        },
    ];
    if let (Ok(qemu), Ok(kernel)) = (qemu, kernel) {
        checks.push(match kvm_fault(&qemu, &kernel) {
            None => Check::ok("KVM", "it runs guests"),
            Some(fault) => Check::note(
                "KVM",
                format!("guests are emulated, which is slower: {fault}"),
                "join the group that owns /dev/kvm; inside a virtual machine, turn on nested virtualisation",
            ),
        });
    }
    checks
}
