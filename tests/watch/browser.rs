//! Headless Chromium, driven through the DevTools protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{DEADLINE, command, holds_within, program, wait_until};

/// No name but the loopback address resolves, so the page can use nothing from outside.
const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    /// Exceptions, and what the browser refused or could not load.
    pub complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(address: &str) -> Self {
        let (profile, mut chromium) = (TempDir::new().unwrap(), command("sh"));
        let script = format!(
            "exec timeout -s KILL {} \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1",
            3 * DEADLINE.as_secs()
        );
        chromium.args(["-c", &script, "sh", &program("chromium")]).args(FLAGS);
        chromium.arg(format!("--user-data-dir={}", profile.path().display())).env("TMPDIR", profile.path());
        chromium.args(geteuid().is_root().then_some("--no-sandbox")).arg("about:blank");
        let mut child =
            chromium.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: None, last_id: 0, complaints: vec![], _profile: profile };
        let mut target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        target["flatten"] = true.into();
        browser.session = Some(browser.call("Target.attachToTarget", target)["sessionId"].take());
        let screen = json!({ "width": 1400, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.go_to(address);
        browser
    }

    pub fn go_to(&mut self, address: &str) {
        self.call("Page.navigate", json!({ "url": format!("http://{address}/") }));
    }

    /// Returns when the old page has gone.
    pub fn reload(&mut self) {
        self.evaluate("window.isOld = true");
        self.call("Page.reload", json!({}));
        wait_until("the page is new", || self.evaluate("'isOld' in window") == false);
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": parameters });
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert!(bytes.pop().is_some(), "Chromium ended during {request}");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.last_id {
                return reply["result"].take();
            }
            if reply["method"] == "Runtime.exceptionThrown" || reply["params"]["entry"]["level"] == "error" {
                self.complaints.push(reply);
            }
        }
    }

    /// Null if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        self.call("Runtime.evaluate", request)["result"]["value"].take()
    }

    pub fn text(&mut self, id: &str) -> String {
        self.evaluate(&format!("document.getElementById('{id}').innerText"))
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, id: &str, phrase: &str) {
        let has_it = holds_within(DEADLINE, || self.text(id).contains(phrase));
        assert!(has_it, "#{id} lacks {phrase:?}: {}", self.text(id));
    }

    /// Types over what a box holds.
    pub fn type_in(&mut self, id: &str, text: &str) {
        self.evaluate(&format!(
            "{{ const box = document.getElementById('{id}'); box.focus(); box.select(); }}"
        ));
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Types, and presses Enter.
    pub fn enter(&mut self, id: &str, text: &str) {
        self.type_in(id, text);
        self.call("Input.dispatchKeyEvent", json!({ "type": "keyDown", "key": "Enter" }));
    }

    /// Presses the first button within an element that has this phrase.
    #[track_caller]
    pub fn press(&mut self, id: &str, phrase: &str) {
        let buttons = format!("[...document.querySelectorAll('#{id} button')]");
        let press = format!("{buttons}.find((it) => it.innerText.includes({phrase:?})).click(), true");
        assert_eq!(self.evaluate(&press), true, "#{id} has no button with {phrase:?}");
    }

    pub fn point_at(&mut self, point: &Value) {
        self.call("Input.dispatchMouseEvent", json!({ "type": "mouseMoved", "x": point[0], "y": point[1] }));
    }

    pub fn click(&mut self, point: &Value) {
        self.point_at(point);
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({ "type": kind, "x": point[0], "y": point[1], "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
