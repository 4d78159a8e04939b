//! Makes librdkafka clients, and hears what they say between calls.

use std::{
    fmt::Display,
    ops::Deref,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rdkafka::{
    ClientConfig, ClientContext,
    client::OAuthToken,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{DeliveryResult, Producer as _, ProducerContext, ThreadedProducer},
};

use crate::{
    command,
    config::{Config, Secret},
    error::{Error, Result},
};

/// How long a request may go unanswered before Kafka counts as unavailable.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Assumed of a token that is not a JWT with an expiry.
const TOKEN_LIFETIME: Duration = Duration::from_secs(60);

pub struct Context {
    brokers: String,
    token_command: Option<Secret>,
    last_complaint: Mutex<Option<String>>,
    undelivered: Mutex<Option<RDKafkaErrorCode>>,
    login_refused: AtomicBool,
}

impl Context {
    /// A time-out alone says nothing; the last complaint usually names the refused connection or password.
    pub fn unavailable(&self, doing: &str, cause: impl Display) -> Error {
        let complaint = self.last_complaint.lock().unwrap_or_else(PoisonError::into_inner);
        let complaint = complaint.as_ref().map(|text| format!(" (last error: {text})")).unwrap_or_default();
        Error::unavailable(
            format!("Kafka at {}: cannot {doing}: {cause}{complaint}", self.brokers),
            "check that the brokers are up and that [kafka] is right; `outboxd doctor` looks for the cause",
        )
    }

    /// Why a record was not delivered, if one was not.
    pub fn undelivered(&self) -> Option<RDKafkaErrorCode> {
        *self.undelivered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a broker has refused the credentials since this was last asked.
    pub fn take_login_refused(&self) -> bool {
        self.login_refused.swap(false, Relaxed)
    }

    fn complain(&self, text: String) {
        tracing::debug!("librdkafka: {text}");
        *self.last_complaint.lock().unwrap_or_else(PoisonError::into_inner) = Some(text);
    }

    fn fetch_token(&self) -> Result<OAuthToken> {
        let Some(command) = &self.token_command else {
            return Err(Error::usage("OAUTHBEARER needs a token", "set kafka.token_command"));
        };
        // On a thread of its own, because this one may be inside the main runtime.
        let token = std::thread::scope(|scope| {
            let run = || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let runtime = runtime.map_err(|cause| self.unavailable("run kafka.token_command", cause))?;
                runtime.block_on(command::secret_from("kafka.token_command", command))
            };
            scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        let claims = token.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let expiry = claims
            .and_then(|claims| serde_json::from_slice::<serde_json::Value>(&claims).ok())
            .and_then(|claims| Some((claims.get("exp")?.as_f64()? * 1000.0) as i64));
        let lifetime_ms =
            expiry.unwrap_or_else(|| (jiff::Timestamp::now() + TOKEN_LIFETIME).as_millisecond());
        Ok(OAuthToken { token, principal_name: "outboxd".into(), lifetime_ms })
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!("librdkafka: {facility} {text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let says_nothing_new = matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        );
        if !says_nothing_new {
            self.complain(reason.to_owned());
        }
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::Authentication) {
            self.login_refused.store(true, Relaxed);
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.fetch_token().inspect_err(|error| self.complain(error.message.clone()))?)
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
            let mut first = self.undelivered.lock().unwrap_or_else(PoisonError::into_inner);
            // Purged records only echo another's failure.
            if matches!(*first, None | Some(RDKafkaErrorCode::PurgeQueue | RDKafkaErrorCode::PurgeInflight)) {
                *first = Some(code);
            }
        }
    }
}

impl ConsumerContext for Context {}

/// Gives a new client a moment to connect for good. Asked for something while it has no connection, librdkafka sleeps
/// for up to a second, and it closes its first connection, to a broker without an id, as soon as that has answered.
/// `serve_events` is for a client with no thread to fetch its token.
pub fn wait_for_connection(client: &rdkafka::client::Client<Context>, topic: &str, serve_events: impl Fn()) {
    for _ in 0..4 {
        serve_events();
        if client.fetch_metadata(Some(topic), Duration::from_secs(1)).is_ok_and(|it| it.orig_broker_id() >= 0)
        {
            return;
        }
    }
}

/// A client that is destroyed on another thread, as that waits for librdkafka's threads and for dead brokers.
pub struct Client<T: Send + 'static>(Option<T>);

pub type Producer = Client<ThreadedProducer<Context>>;

impl<T: Send + FromClientConfigAndContext<Context>> Client<T> {
    pub fn new(config: &Config, settings: &ClientConfig) -> Result<Self> {
        // Done first, this keeps OpenSSL from cleaning up at exit under clients that are still being destroyed.
        openssl::init();
        let context = Context {
            brokers: config.kafka.brokers.clone(),
            token_command: config.kafka.token_command.clone(),
            last_complaint: Mutex::default(),
            undelivered: Mutex::default(),
            login_refused: AtomicBool::default(),
        };
        match settings.create_with_context(context) {
            Ok(client) => Ok(Self(Some(client))),
            // This variant prints the value, which may be a password.
            Err(KafkaError::ClientConfig(_, _, name, _)) => Err(Error::usage(
                format!("librdkafka does not accept `{name}`"),
                "correct [kafka.properties]",
            )),
            Err(cause) => Err(Error::usage(
                format!("cannot make a Kafka client: {cause}"),
                "correct [kafka.properties]",
            )),
        }
    }
}

impl Producer {
    pub fn context(&self) -> &Context {
        self.client().context()
    }
}

impl<T: Send> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<T: Send> Drop for Client<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}
