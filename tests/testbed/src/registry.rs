//! A schema registry that speaks Confluent's API: Apicurio, in memory.

use std::sync::LazyLock;

use serde_json::Value;

use crate::http::{self, Response};
use crate::{Jvm, Port, Process, provide, wait_until};

pub struct Registry {
    url: String,
    _server: Option<(Process, Port)>,
}

impl Registry {
    /// One registry for the whole process: the one at `OUTBOXD_TEST_REGISTRY`, or else a new one.
    pub fn shared() -> &'static Registry {
        static SHARED: LazyLock<Registry> = LazyLock::new(|| match std::env::var("OUTBOXD_TEST_REGISTRY") {
            Ok(url) => Registry { url, _server: None },
            Err(_) => Registry::start(),
        });
        &SHARED
    }

    /// An empty registry of the caller's own.
    pub fn start() -> Registry {
        Registry::start_on("127.0.0.1")
    }

    /// For a test host in a network namespace.
    pub fn start_on(host: &str) -> Registry {
        let port = Port::reserve();
        let mut java = Jvm::QuickStart.command(&[]);
        java.args([format!("-Dquarkus.http.host={host}"), format!("-Dquarkus.http.port={port}")]);
        // Its in-memory database answers 500, or deadlocks, when two requests register one schema at once.
        java.arg("-Dquarkus.thread-pool.max-threads=1");
        java.args(["-Xmx512m", "-Dquarkus.log.level=WARN", "-Dquarkus.log.console.stderr=true", "-jar"]);
        let process = Process::start("the registry", java.arg(provide("registry")));
        let url = format!("http://{host}:{port}/apis/ccompat/v6");
        wait_until("the registry to start", || {
            process.assert_running();
            http::get(&format!("{url}/subjects")).is_some_and(|response| response.status == 200)
        });
        Registry { url, _server: Some((process, port)) }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Calls the API; `path` starts with a slash.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Response {
        http::request(method, &format!("{}{path}", self.url), body).expect("the registry answers")
    }

    /// The text of the schema with this id.
    pub fn schema(&self, id: u32) -> String {
        let response = self.request("GET", &format!("/schemas/ids/{id}"), None);
        response.json()["schema"].as_str().unwrap_or_else(|| panic!("no schema {id}: {response:?}")).into()
    }
}
