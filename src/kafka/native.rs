//! Small tools for the librdkafka calls that the `rdkafka` crate lacks.

use std::{
    ffi::{CStr, CString, c_char},
    time::{Duration, Instant},
};

use rdkafka::{ClientConfig, bindings as sys, producer::Producer as _, types::RDKafkaRespErr};

use super::client::Producer;
use crate::{config::Config, error::Result};

/// A librdkafka object and the function that frees it.
pub struct Owned<T> {
    pub ptr: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `ptr` is null, or `destroy` frees it and nothing else does.
    pub unsafe fn new(ptr: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Self {
        Self { ptr, destroy }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.ptr.is_null() {
            // SAFETY: promised to `new`.
            unsafe { (self.destroy)(self.ptr) }
        }
    }
}

/// Names have been checked by then; one with a NUL becomes empty, which the broker refuses.
pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// # Safety
/// `ptr` is null or points to a C string.
pub unsafe fn text(ptr: *const c_char) -> String {
    // SAFETY: promised by the caller.
    if ptr.is_null() { String::new() } else { unsafe { CStr::from_ptr(ptr) }.to_string_lossy().into_owned() }
}

/// The array that `get` returns along with its length.
///
/// # Safety
/// `get` returns null, or an array of the length that it stores.
pub unsafe fn array<T: Copy>(get: impl FnOnce(&mut usize) -> *const T) -> Vec<T> {
    let mut length = 0;
    let first = get(&mut length);
    // SAFETY: promised by the caller.
    if first.is_null() { Vec::new() } else { unsafe { std::slice::from_raw_parts(first, length) }.to_vec() }
}

/// Sends at once and waits for every delivery report. The crate's own `flush` polls in steps of 100 ms.
/// Gives up early on a refused login, since only a new client reads a rotated password.
pub fn flush(producer: &Producer, timeout: Duration) -> bool {
    const STEP_MS: i32 = 1000;
    let started = Instant::now();
    loop {
        // SAFETY: the handle lives as long as the producer, whose polling thread serves the reports.
        let outcome = unsafe { sys::rd_kafka_flush(producer.client().native_ptr(), STEP_MS) };
        let is_done = outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        if producer.context().take_login_refused() || is_done || started.elapsed() >= timeout {
            return is_done;
        }
    }
}

/// Has the partitions that are about to be sent to join the transaction at once. Left alone, librdkafka first
/// waits 1 to 2 ms, a third of a small batch's latency, and no setting changes that.
///
/// This only starts a timer early. Should it fire before a record is queued, it finds nothing and the record starts
/// the usual one. The function is not in librdkafka's header, so Cargo.toml pins the version that was read.
pub fn register_partitions_soon(producer: &Producer) {
    unsafe extern "C" {
        fn rd_kafka_txn_schedule_register_partitions(
            client: *mut sys::rd_kafka_t,
            backoff_ms: std::ffi::c_int,
        );
    }
    // SAFETY: the handle is a live transactional producer. Each `send` calls this function too, from this thread.
    unsafe { rd_kafka_txn_schedule_register_partitions(producer.client().native_ptr(), 0) }
}

/// A producer that sends the requests for all of a batch's partitions without waiting for answers between them.
///
/// Brokers recognise a repeat among a partition's last five requests, and librdkafka keeps to that for each partition.
/// But it also allows only five per connection, and needs one for each partition, so every five partitions would cost
/// a round trip. It checks that limit when a client is made and reads it when a connection comes up; here it is raised
/// in between. The header calls a client's settings read-only, so Cargo.toml pins the version that was read.
pub fn pipelining_producer(config: &Config, settings: &ClientConfig) -> Result<Producer> {
    // `client.dns.lookup` applies only to the brokers that a client is made with.
    if ["max.in.flight", "client.dns.lookup"].iter().any(|chosen| settings.get(chosen).is_some()) {
        return Producer::new(config, settings);
    }
    let producer = Producer::new(config, settings.clone().remove("bootstrap.servers"))?;
    let client = producer.client().native_ptr();
    // SAFETY: the handle is live, and the strings outlive the calls. The client knows no broker until the second call,
    // so no thread reads the setting while it is written.
    unsafe {
        let (settings, no_words) = (sys::rd_kafka_conf(client).cast_mut(), std::ptr::null_mut());
        sys::rd_kafka_conf_set(settings, c"max.in.flight".as_ptr(), c"128".as_ptr(), no_words, 0);
        sys::rd_kafka_brokers_add(client, c_string(&config.kafka.brokers).as_ptr());
    }
    Ok(producer)
}
