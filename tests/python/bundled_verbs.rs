//! Private copies of libibverbs, as auditwheel makes them: renamed, and with no rxe provider.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::support::pair::Server;
use crate::support::printed::assert_has;
use crate::support::{Fabric, Output, compile, run};

const USUAL: &str = "libibverbs.so.1";
const RENAMED: (&str, &str) = (USUAL, "libibverbz.so.1");
/// A wheel's copy was built on another distribution, and looks for providers where this one has none.
const ELSEWHERE: (&str, &str) = ("/libibverbs/lib%s-", "/libibverbz/lib%s-");

struct Wheel(TempDir);

impl Wheel {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Adds a copy of a file, in which each text is replaced by one of the same length. Returns its path.
    fn add(&self, name: &str, original: &str, changes: &[(&str, &str)]) -> String {
        let mut bytes = fs::read(original).unwrap();
        for (old, new) in changes {
            let places = bytes.windows(old.len()).enumerate().filter(|(_, text)| *text == old.as_bytes());
            for place in Vec::from_iter(places.map(|(place, _)| place)) {
                bytes[place..][..old.len()].copy_from_slice(new.as_bytes());
            }
        }
        let path = self.0.path().join(name);
        fs::write(&path, bytes).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    fn add_verbs(&self) -> String {
        self.add(RENAMED.1, &machines(USUAL), &[RENAMED, ELSEWHERE])
    }
}

fn machines(library: &str) -> String {
    run(Command::new("cc").arg(format!("-print-file-name={library}"))).success().stdout.trim().to_owned()
}

fn load(fabric: &Fabric, libraries: &[&str]) -> Output {
    run(fabric.on("node1", &[&compile("copies", &["python/c/copies.c"], &["-ldl"])]).args(libraries))
}

#[test]
fn data_moves_through_every_copy_however_it_is_loaded() {
    let (fabric, wheel) = (Fabric::up(&[]), Wheel::new());
    let (renamed, usual) = (&*wheel.add_verbs(), &*machines(USUAL));
    let same_name = &*wheel.add("copy.so", usual, &[ELSEWHERE]);
    let mlx5 = &*wheel.add("mlx5.so", &machines("libmlx5.so.1"), &[RENAMED]);
    for libraries in [
        &["local", renamed][..],
        &["global", renamed],
        &["local", same_name],
        &["local", renamed, "local", mlx5],
        &["local", usual, "local", renamed],
        &["global", usual, "local", renamed],
        &["global", renamed, "local", usual],
        &["local", usual, "local", same_name, "local", renamed],
    ] {
        let output = load(&fabric, libraries).success();
        assert!(
            output.stdout == "arrived\n".repeat(libraries.len() / 2) && output.stderr.is_empty(),
            "{output}"
        );
    }
    assert!(!fabric.log().contains("failure"), "{}", fabric.log());
}

#[test]
fn a_program_that_is_linked_to_a_copy_reaches_another_host() {
    let (fabric, wheel) = (Fabric::up(&[]), Wheel::new());
    wheel.add_verbs();
    let program = wheel.add("pingpong", "/usr/bin/ibv_rc_pingpong", &[RENAMED]);
    let options = ["-c", "-n", "10", "-s", "65536"];
    let mut bundled = fabric.on("node1", &[&program]);
    bundled.args(options).env("LD_LIBRARY_PATH", wheel.0.path());
    Server::start(fabric.on("node9", &["ibv_rc_pingpong"]).args(options)).serve(&mut bundled);
    assert!(fabric.port("node1 hca0", 1).xmit_bytes > 655_360);
}

#[test]
fn a_provider_that_cannot_be_used_is_explained() {
    let (fabric, wheel) = (Fabric::up(&[]), Wheel::new());
    let renamed = wheel.add_verbs();
    for version in 34..100 {
        wheel.add(&format!("librxe-rdmav{version}.so"), "/dev/null", &[]);
    }
    load(&fabric, &["local", &renamed]).code(1);
    assert_has(&fabric.log(), &["libibverbz.so.1 will find no device", "is not a shared library"]);
}

#[test]
fn a_copy_of_another_release_is_told_which_provider_it_needs() {
    let fabric = Fabric::up(&[]);
    let library = compile("other_release.so", &["python/c/other_release.c"], &["-shared", "-fPIC"]);
    load(&fabric, &["local", &library]).code(1);
    assert_has(&fabric.log(), &["other_release.so will find no device", "it needs librxe-rdmav200.so"]);
}
