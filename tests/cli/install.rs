//! `cargo install` gives one program that needs nothing from the checkout, as do the packages made of it.
//! Run by `make test-install`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;

use crate::cli::helpers::{assert_mentions, hiding};
use crate::support::account::{Account, public_folder};
use crate::support::report::perftest_rows;
use crate::support::{Process, Sandbox, command, run};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// Both installs build here, so the dependencies are compiled once.
const BUILD_FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/install");
const BUILD_DEADLINE: Duration = Duration::from_secs(20 * 60);

#[test]
#[ignore = "takes a release build"]
fn from_a_path() {
    installs_and_runs_the_demo(&["--path", CHECKOUT]);
}

#[test]
#[ignore = "takes a release build"]
fn from_a_git_url() {
    // A snapshot holds uncommitted changes too, and does not mind a shallow clone or no clone at all.
    let repository = format!("{BUILD_FOLDER}-source.git");
    let _ = fs::remove_dir_all(&repository);
    run(Command::new("git").args(["init", "--quiet", "--bare", &repository])).success();
    for args in [&["add", "--all"][..], &["commit", "--quiet", "--message", "Snapshot"]] {
        let mut git = Command::new("git");
        git.args(["--git-dir", &repository, "--work-tree", CHECKOUT]).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]);
        run(git.args(args).current_dir(CHECKOUT)).success();
    }
    installs_and_runs_the_demo(&["--git", &format!("file://{repository}")]);
}

fn installs_and_runs_the_demo(source: &[&str]) {
    // Cargo unlocks the build folder before it copies the program out.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    // Cargo takes any checkout of a git URL to be unchanged, and would keep our crates of an earlier commit.
    for folder in [".fingerprint", "build"].map(|name| format!("{BUILD_FOLDER}/release/{name}")) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("softib-"));
        ours.for_each(|entry| fs::remove_dir_all(entry.path()).unwrap());
    }
    let root = TempDir::new().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["install", "--locked", "--target-dir", BUILD_FOLDER])
        .args(source)
        .arg("--root")
        .arg(root.path());
    Process::spawn(cargo.current_dir(&root)).wait_within(BUILD_DEADLINE).success();
    let installed = fs::read_dir(root.path().join("bin")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(installed.collect::<Vec<_>>(), ["softib"]);

    let script = fs::read_to_string(Path::new(CHECKOUT).join("scripts/demo.sh")).unwrap();
    let sandbox = Sandbox::new();
    let mut demo = hiding(&sandbox, &format!("{BUILD_FOLDER}:{CHECKOUT}"));
    demo.args(["bin/softib", "run", "--require-traffic", "--", "bash", "-c", &script]);
    let shown = run(demo.current_dir(&root)).success();
    assert_mentions(&shown.stdout, &["PORT_ACTIVE", "InfiniBand", "t_typical", "BW average"]);
    let sizes: Vec<_> = perftest_rows(&shown.stdout).iter().map(|row| row[0]).collect();
    assert_eq!(sizes, [2.0, 1_048_576.0], "{shown}");
    packages_run_the_first_example(&root.path().join("bin/softib"));
}

fn packages_run_the_first_example(program: &Path) {
    let (folder, account) = (public_folder(), Account::ordinary());
    let made =
        run(Sandbox::new().command(format!("{CHECKOUT}/scripts/dist.sh")).arg(program).arg(folder.path()))
            .success();
    let [tarball, package, wheel, needs] = Vec::from_iter(made.stdout.lines())[..] else { panic!("{made}") };
    assert_mentions(needs, &["glibc 2.", "rdma-core 44"]);
    wheel_runs_the_pytest_example(wheel, needs);

    // apt checks what it depends on, and dpkg installs it under a root of its own.
    run(command("apt-get").args(["--simulate", "--no-install-recommends", "install", package])).success();
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    let options = ["--force-depends,not-root", "--log=/dev/null", "--install", package];
    run(command("dpkg").arg("--root").arg(&root).args(options)).success();
    run(command("tar").args(["--strip-components=1", "-xf", tarball, "-C"]).arg(folder.path())).success();

    let readme = fs::read_to_string(format!("{CHECKOUT}/README.md")).unwrap();
    let example = readme.lines().map(str::trim).find(|line| line.starts_with("softib ")).unwrap();
    for prefix in [root.join("usr"), folder.path().to_owned()] {
        let path = format!("{}/bin:/usr/bin:/bin", prefix.display());
        let shown = run(account.command("/bin/sh").args(["-ec", example]).env("PATH", path)).success();
        assert_mentions(&shown.stdout, &["PORT_ACTIVE", "InfiniBand"]);
        for file in [
            "bash-completion/completions/softib",
            "doc/softib/docs/limits.md",
            "doc/softib/copyright",
            "doc/softib/examples/cargo/.cargo/config.toml",
        ] {
            assert!(prefix.join("share").join(file).is_file(), "{file}");
        }
    }
    assert!(folder.path().join("share/man/man1/softib-run.1.gz").is_file());
}

fn wheel_runs_the_pytest_example(wheel: &str, needs: &str) {
    let glibc = needs.split(' ').skip_while(|word| *word != "glibc").nth(1).unwrap().replace('.', "_");
    assert!(
        wheel.ends_with(&format!("-py3-none-manylinux_{glibc}_{}.whl", std::env::consts::ARCH)),
        "{wheel}"
    );

    let (account, examples) = (Account::ordinary(), public_folder());
    run(command("install")
        .args(["-m", "644", &format!("{CHECKOUT}/examples/pytest/test_rping.py")])
        .arg(examples.path()))
    .success();
    // pytest itself is the machine's. The environment is never put on PATH.
    let script = r#"/usr/bin/python3 -m venv --system-site-packages "$1"
        "$1/bin/pip" install --no-index "$2"
        "$1/bin/softib" --version
        "$1/bin/python" -m pytest -p no:cacheprovider "$3""#;
    let mut shell = account.command("/bin/sh");
    shell.args(["-ec", script, "sh"]).arg(account.file("venv")).arg(wheel).arg(examples.path());
    shell.current_dir(&examples).env("PATH", "/usr/bin:/bin").env_remove("SOFTIB");
    assert_mentions(&run(&mut shell).success().stdout, &["softib-", "2 passed"]);
}
