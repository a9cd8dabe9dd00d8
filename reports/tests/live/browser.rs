//! Headless Chromium, driven over WebDriver. `.ci/test` installs it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(120);

/// WebDriver's codes for keys that type nothing.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    session: String,
    /// Holds the profile and whatever else the browser leaves.
    scratch: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let scratch = tempfile::tempdir().expect("a temporary folder");
        let driver = (Command::new("chromedriver").arg("--port=0"))
            .env("TMPDIR", scratch.path())
            .stdout(Stdio::piped())
            .spawn()
            .expect("chromedriver is on PATH; .ci/test installs it");
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(DEADLINE)).build().into();
        let mut browser = Self { driver, agent, session: String::new(), scratch };
        browser.session = format!("http://127.0.0.1:{}/session", browser.port());

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--window-size=1280,900",
        ];
        // Chromium refuses to start as root with its sandbox on.
        if browser.scratch.path().metadata().is_ok_and(|folder| folder.uid() == 0) {
            flags.push("--no-sandbox");
        }
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().expect("a session"));
        browser
    }

    fn port(&mut self) -> String {
        let output = BufReader::new(self.driver.stdout.take().expect("a pipe"));
        let (sender, ports) = mpsc::channel();
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if let Some((_, port)) = line.split_once("successfully on port ") {
                    let _ = sender.send(port.trim_end_matches('.').to_owned());
                }
            }
        });
        ports.recv_timeout(DEADLINE).expect("chromedriver names its port")
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let request =
            self.agent.post(format!("{}{path}", self.session)).content_type("application/json");
        let mut response = request.send(body.to_string()).expect("chromedriver answers");
        let mut answer: Value =
            serde_json::from_reader(response.body_mut().as_reader()).expect("JSON");
        assert!(response.status().is_success(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    pub fn open(&self, file: &Path) {
        self.post("/url", json!({"url": format!("file://{}", file.display())}));
    }

    /// The value of an expression, or of the promise that it gives.
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Sends a command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
    }

    pub fn click(&self, selector: &str) {
        // WebDriver does not scroll to an element that only the sticky bar covers.
        let element = format!("document.querySelector({})", json!(selector));
        self.eval(&format!("{element}.scrollIntoView({{block: 'center'}})"));
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        self.post(&format!("/element/{}/click", id.expect("an element")), json!({}));
    }

    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|step| json!({"type": step, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// The text of each element that matches and can be seen.
    pub fn visible(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self
            .eval(&format!("{all}.filter((e) => e.checkVisibility()).map((e) => e.textContent)"));
        serde_json::from_value(texts).expect("a list of texts")
    }

    /// What the page logged, which includes script errors and whatever its policy blocked.
    pub fn console(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Ending the session closes the browser, which killing the driver would not.
        let _ = self.agent.delete(&self.session).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
