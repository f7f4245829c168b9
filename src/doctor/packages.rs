//! The libraries and programs that users run on a fabric, and the packages that hold them.

use std::env;
use std::ffi::CStr;

use softib_sys::probe::Library;

use super::Check;

/// A package's names in Debian and Ubuntu, and in Fedora and its relatives.
pub struct Package(pub &'static str, pub &'static str);

pub const VERBS: Package = Package("libibverbs1", "libibverbs");
pub const PROVIDERS: Package = Package("ibverbs-providers", "libibverbs");

enum Part {
    Library(&'static CStr),
    Program(&'static str),
}

/// The optional parts, each with what it is needed for and its package.
const OPTIONAL: [(&str, Part, &str, Package); 7] = [
    (
        "librdmacm",
        Part::Library(c"librdmacm.so.1"),
        "connecting by address",
        Package("librdmacm1", "librdmacm"),
    ),
    ("libibumad", Part::Library(softib_sys::umad::LIBRARY), "softib sm", Package("libibumad3", "libibumad")),
    (
        "verbs tools",
        Part::Program("ibv_devinfo"),
        "a first look",
        Package("ibverbs-utils", "libibverbs-utils"),
    ),
    (
        "rdma_cm tools",
        Part::Program("rping"),
        "trying a connection",
        Package("rdmacm-utils", "librdmacm-utils"),
    ),
    ("perftest", Part::Program("ib_write_bw"), "measuring", Package("perftest", "perftest")),
    (
        "diagnostics",
        Part::Program("ibnetdiscover"),
        "exploring a fabric",
        Package("infiniband-diags", "infiniband-diags"),
    ),
    ("MPI", Part::Program("mpirun"), "MPI jobs", Package("openmpi-bin", "openmpi")),
];

impl Package {
    pub fn how_to_get(&self) -> String {
        let Self(debian, fedora) = self;
        match () {
            () if which::which("apt-get").is_ok() => format!("apt-get install {debian}"),
            () if which::which("dnf").is_ok() => format!("dnf install {fedora}"),
            () => format!("install the package that Debian calls {debian}, and Fedora {fedora}"),
        }
    }
}

pub fn checks() -> Vec<Check> {
    // The diagnostics are in sbin, which is not on an ordinary user's PATH.
    let path = [env::var_os("PATH").unwrap_or_default(), "/usr/sbin".into()].join(":".as_ref());
    let check = |(name, part, purpose, package): &(&'static str, Part, &str, Package)| {
        let (wanted, found) = match part {
            Part::Library(file) => {
                (file.to_string_lossy(), Library::load(file).ok().map(|_| "loads".to_owned()))
            }
            Part::Program(program) => {
                let found = which::which_in(program, Some(&path), "/").ok();
                ((*program).into(), found.map(|path| format!("is {}", path.display())))
            }
        };
        match found {
            Some(found) => Check::ok(name, format!("{wanted} {found}")),
            None => Check::note(
                name,
                format!("there is no {wanted}, which is needed only for {purpose}"),
                package.how_to_get(),
            ),
        }
    };
    OPTIONAL.iter().map(check).collect()
}
