//! A blocking HTTP client for the servers that the tests start.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::{Client, Method};
use serde_json::Value;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// `None` if nothing answers.
pub fn get(url: &str) -> Option<Response> {
    request("GET", url, None)
}

/// `None` if nothing answers.
pub fn request(method: &str, url: &str, body: Option<&Value>) -> Option<Response> {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .timeout(Duration::from_secs(60))
            .build()
            .unwrap()
    });
    crate::block_on(async {
        let mut request = CLIENT.request(Method::from_bytes(method.as_bytes()).unwrap(), url);
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.send().await.ok()?;
        Some(Response { status: response.status().as_u16(), body: response.text().await.ok()? })
    })
}
