//! A running `softib watch`, and a client for it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::printed::between;
use crate::support::{DEADLINE, Fabric, Process, SOFTIB, command, run, wait_until};

/// A description that would do harm as markup, or in a metric's label.
pub const MARKUP: &str = r#"<img src=x onerror=alert(1)>\"},a="<b>"#;

pub struct Watcher {
    pub process: Process,
    pub address: String,
}

impl Watcher {
    pub fn of(fabric: &Fabric) -> Self {
        Self::start(&mut fabric.softib(&["watch"]))
    }

    pub fn start(command: &mut Command) -> Self {
        Self::at(command, "0")
    }

    pub fn at(command: &mut Command, address: &str) -> Self {
        let process = Process::spawn(command.args(["--listen", address]));
        process.wait_for_stdout("/\n");
        Self { address: between(&process.stdout(), "http://", "/").to_owned(), process }
    }

    /// The status and the body.
    pub fn request(&self, line: &str, host: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        write!(stream, "{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.request(&format!("GET {path}"), &self.address);
        assert_eq!(status, 200, "{body}");
        body
    }

    /// The findings, each followed by its effects, or the events.
    pub fn lines(&self, key: &str) -> Vec<String> {
        let state: Value = serde_json::from_str(&self.get("/state")).unwrap();
        let items = state[key].as_array().unwrap().iter();
        let all =
            items.flat_map(|item| [item].into_iter().chain(item["effects"].as_array().into_iter().flatten()));
        all.map(|item| item["text"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_for_finding(&self, phrase: &str) {
        wait_until(&format!("a finding has {phrase:?}"), || {
            self.lines("findings").iter().any(|it| it.contains(phrase))
        });
    }
}

/// The default fabric, with [`MARKUP`] as the description of spine2.
pub fn fabric_with_markup() -> Fabric {
    fabric_with_descriptions(softib_topo::DEFAULT_RECIPE, &[("spine2", MARKUP)])
}

/// A recipe's fabric, in which each first description has been replaced by the second.
pub fn fabric_with_descriptions(recipe: &str, changes: &[(&str, &str)]) -> Fabric {
    let plain = run(command(SOFTIB).args(["export", recipe, "--format", "json"])).success().stdout;
    let quoted = |text: &str| Value::from(text).to_string();
    let changed = changes.iter().fold(plain, |text, (old, new)| text.replace(&quoted(old), &quoted(new)));
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, changed).unwrap();
    Fabric::up(&[file.path().to_str().unwrap()])
}
