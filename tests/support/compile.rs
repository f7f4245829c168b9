//! Builds the tests' C programs.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use super::{rdma_prefix, run};

/// Compiles a program, once in a test run, and returns its path.
///
/// `sources` are relative to `tests/`; a folder stands for the `.c` files in it. `flags` follow the
/// sources, so libraries go there.
#[track_caller]
pub fn compile(name: &str, sources: &[&str], flags: &[&str]) -> String {
    compile_with("cc", name, sources, flags)
}

#[track_caller]
pub fn compile_with(compiler: &str, name: &str, sources: &[&str], flags: &[&str]) -> String {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let program = BUILT.lock().unwrap().entry(name.to_owned()).or_default().clone();
    program.get_or_init(|| build(compiler, name, sources, flags)).clone()
}

/// A library to preload, which spares perftest the time that it spends on calibrating its clock.
pub fn fast_clock() -> String {
    compile("fast_clock.so", &["support/c/fast_clock.c"], &["-shared", "-fPIC"])
}

/// A wrapper: `refuse_vm_copy CMD...` runs CMD where `process_vm_readv` and `process_vm_writev` fail.
pub fn refuse_vm_copy() -> String {
    compile("refuse_vm_copy", &["support/c/refuse_vm_copy.c"], &[])
}

fn build(compiler: &str, name: &str, sources: &[&str], flags: &[&str]) -> String {
    let mut cc = Command::new(compiler);
    cc.args(["-std=gnu11", "-D_GNU_SOURCE", "-g", "-O1", "-Wall", "-Wextra", "-Werror"]);
    for source in sources {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(source);
        if path.is_dir() {
            let files = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
            cc.args(files.filter(|file| file.extension().is_some_and(|extension| extension == "c")));
        } else {
            cc.arg(path);
        }
    }
    if let Some(prefix) = rdma_prefix() {
        let lib = prefix.join("lib");
        cc.arg("-isystem").arg(prefix.join("include")).arg("-L").arg(&lib);
        cc.arg(format!("-Wl,-rpath,{}", lib.display()));
    }
    cc.args(flags);

    // Test runs may overlap: each rdma-core has its own folder, and a program appears there whole.
    let mut hasher = DefaultHasher::new();
    rdma_prefix().hash(&mut hasher);
    let folder = format!("{}/c-{:016x}", env!("CARGO_TARGET_TMPDIR"), hasher.finish());
    fs::create_dir_all(&folder).unwrap();
    let program = format!("{folder}/{name}");
    let partial = format!("{program}.{}", std::process::id());
    run(cc.arg("-o").arg(&partial)).success();
    fs::rename(partial, &program).unwrap();
    program
}
