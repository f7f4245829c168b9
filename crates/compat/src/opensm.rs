//! Where OpenSM keeps its cache, log and dumps. The machine may be a real cluster's manager, so on a
//! host these paths lead into the host's own tree.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders in a host's tree where OpenSM puts its files by default.
pub const FOLDERS: [&str; 4] = ["run", "var/cache/opensm", "var/log", "var/run"];

const MACHINES_OPTIONS: &str = "/etc/opensm/opensm.conf";

/// If this process is OpenSM, the prefixes of the paths where the machine's `opensm.conf` puts its files. Their folders
/// are made in the host's tree.
pub(crate) fn configured_files(host_root: &Path) -> Vec<PathBuf> {
    if rustix::thread::name().as_deref() != Ok(c"opensm") {
        return Vec::new();
    }
    let starts = files_in(&crate::settings_file::read(MACHINES_OPTIONS.as_ref()).unwrap_or_default());
    for folder in starts.iter().filter_map(|start| start.parent()?.strip_prefix("/").ok()) {
        let _ = fs::create_dir_all(host_root.join(folder));
    }
    starts
}

pub(crate) fn files_in(options: &str) -> Vec<PathBuf> {
    let settings = options.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    let starts = settings.flat_map(|(option, value)| {
        let path = Path::new(value.split('#').next().unwrap_or_default().trim().trim_matches(['"', '\'']));
        match option {
            "log_file" | "event_db_dump_file" => vec![path.to_owned()],
            "dump_files_dir" => ["opensm", "osm", "torus-2QoS"].map(|name| path.join(name)).into(),
            _ => Vec::new(),
        }
    });
    starts.filter(|start| start.is_absolute() && !start.starts_with("/dev")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_name_the_log_and_the_dumps() {
        let options = "# log_file /old\nlog_file  /srv/ib/sm.log\r\ndump_files_dir \"/srv/ib/\" # here\nevent_db_dump_file (null)\n";
        let expected = ["/srv/ib/sm.log", "/srv/ib/opensm", "/srv/ib/osm", "/srv/ib/torus-2QoS"];
        assert_eq!(files_in(options), expected.map(PathBuf::from));
    }
}
