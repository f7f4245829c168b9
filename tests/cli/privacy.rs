//! A fabric is closed to other users.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::cli::helpers::assert_mentions;
use crate::support::account::{Account, NOBODY};
use crate::support::{SOFTIB, Sandbox, run};

#[test]
fn another_user_can_open_none_of_a_fabrics_files() {
    // The owner is careless: the folder is open to view, and the umask hides nothing.
    let owner = Sandbox::new();
    fs::remove_dir(owner.runtime_dir()).unwrap();
    run(owner.command("sh").args(["-c", r#"umask 0; "$0" up && "$0" exec node1 -- ibv_devinfo"#, SOFTIB]))
        .success();
    let status = run(&mut owner.softib(&["status", "--json"])).json();
    let directory = PathBuf::from(status["directory"].as_str().unwrap());
    fs::set_permissions(owner.runtime_dir(), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(fs::metadata(&directory).unwrap().permissions().mode() & 0o077, 0);

    let stranger = Account::ordinary();
    if stranger.is_nobody() {
        let files = files_under(&directory);
        assert!(files.iter().any(|file| fs::symlink_metadata(file).unwrap().file_type().is_socket()));
        // Connecting to a socket takes the right to write to it.
        let script = r#"for file; do if [ -r "$file" ] || [ -w "$file" ]; then echo "$file"; fi; done"#;
        assert_eq!(run(stranger.command("sh").args(["-c", script, "sh"]).args(files)).success().stdout, "");

        for args in [&["status"][..], &["exec", "node1", "--", "true"], &["log"], &["down"]] {
            let mut command = stranger.softib(args);
            run(command.env("SOFTIB_RUNTIME_DIR", owner.runtime_dir()).env("SOFTIB_FABRIC", owner.name()))
                .code(2);
        }
    }
    fs::set_permissions(owner.runtime_dir(), Permissions::from_mode(0o700)).unwrap();
    run(&mut owner.softib(&["status"])).success();
}

#[test]
fn a_runtime_folder_that_others_control_is_refused() {
    let sandbox = Sandbox::new();
    let folder = sandbox.runtime_dir();
    let assert_refused = || {
        let output = run(&mut sandbox.softib(&["up"])).code(2);
        assert_mentions(&output.stderr, &[folder.to_str().unwrap(), "SOFTIB_RUNTIME_DIR"]);
    };
    fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
    assert_refused();

    // Only root can give a folder away.
    fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
    if geteuid().is_root() {
        chown(folder, Some(NOBODY), None).unwrap();
        assert_refused();
    }
}

/// Everything below a folder, without following links.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = vec![];
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            files.extend(files_under(&entry.path()));
        }
        files.push(entry.path());
    }
    files
}
