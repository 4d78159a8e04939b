//! The kinds of event, table and topic that are measured.

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// Payloads repeat after this many bytes, which is far more than lz4 looks back.
const POOL_BYTES: usize = 2_000_000;

#[derive(Clone)]
pub struct Shape {
    pub name: &'static str,
    /// The fields of the Avro record.
    fields: Value,
    payload: fn(&mut Rng) -> Value,
    /// The length of a backlog, as a multiple of `--events`.
    pub scale: f64,
    /// The type of the payload column in a table of the application's own; `None` for `outbox.events`.
    pub column: Option<&'static str>,
    pub types: usize,
    pub topics: usize,
    pub partitions: usize,
    pub keys: u64,
    /// Rows written to another table for each event.
    pub other_rows: u64,
    pub tls: bool,
    /// The events have no contract, and go out as written.
    pub passthrough: bool,
    /// Events of other keys that stay in the quarantine meanwhile.
    pub held: u64,
}

impl Shape {
    pub fn schema(&self, record_name: &str) -> String {
        record(record_name, self.fields.clone()).to_string()
    }

    /// The payloads that events take in turn; the same on every run.
    pub fn payloads(&self) -> Vec<String> {
        let (mut rng, mut bytes) = (Rng::with_seed(1), 0);
        let payloads = std::iter::repeat_with(|| (self.payload)(&mut rng).to_string());
        let within_pool = |payload: &String| {
            bytes += payload.len();
            bytes < POOL_BYTES
        };
        payloads.take_while(within_pool).collect()
    }
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn field(name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into()})
}

fn text(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| rng.alphanumeric()).collect()
}

/// Orders of about 330 bytes, on one topic with 6 partitions.
pub fn orders() -> Shape {
    let item =
        record("Item", json!([field("sku", "string"), field("quantity", "int"), field("cents", "long")]));
    Shape {
        name: "orders",
        fields: json!([
            field("order_id", "string"),
            field("customer_id", "long"),
            field("placed_at", json!({"type": "long", "logicalType": "timestamp-millis"})),
            field("status", json!({"type": "enum", "name": "Status", "symbols": ["PLACED", "PAID"]})),
            field("currency", "string"),
            field("total", json!({"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2})),
            field("items", json!({"type": "array", "items": item})),
            field("note", json!(["null", "string"])),
        ]),
        payload: |rng| {
            let items = [(); 3].map(|()| {
                json!({"sku": format!("SKU-{}", rng.u32(10_000..99_999)), "quantity": rng.u8(1..9), "cents": rng.u32(100..9999)})
            });
            json!({
                "order_id": format!("order-{}", text(rng, 12)),
                "customer_id": rng.u32(..10_000_000),
                "placed_at": format!("2026-05-01T10:{:02}:{:02}.{:03}Z", rng.u8(..60), rng.u8(..60), rng.u16(..1000)),
                "status": "PLACED",
                "currency": "EUR",
                "total": format!("{}.{:02}", rng.u16(1..999), rng.u8(..100)),
                "items": items,
                "note": rng.bool().then_some("leave it with the neighbour"),
            })
        },
        scale: 1.0,
        column: None,
        types: 1,
        topics: 1,
        partitions: 6,
        keys: 10_000,
        other_rows: 0,
        tls: false,
        passthrough: false,
        held: 0,
    }
}

/// Events that are one string.
pub fn sized<const BYTES: usize>(name: &'static str, scale: f64) -> Shape {
    let payload = |rng: &mut Rng| json!({"text": text(rng, BYTES - r#"{"text":""}"#.len())});
    Shape { name, fields: json!([field("text", "string")]), payload, scale, ..orders() }
}

fn deep() -> Shape {
    const LEVELS: usize = 20;
    let fields = (0..LEVELS).fold(json!([field("n", "int")]), |inner, level| {
        json!([field("n", "int"), field("inner", record(&format!("Level{level}"), inner))])
    });
    let payload = |rng: &mut Rng| {
        (0..LEVELS).fold(json!({"n": 0}), |inner, _| json!({"n": rng.u16(..), "inner": inner}))
    };
    Shape { name: "deep-schema", fields, payload, ..orders() }
}

/// Its members come in the opposite order to the schema's fields.
fn wide() -> Shape {
    const FIELDS: usize = 200;
    let fields = (0..FIELDS).map(|n| field(&format!("field_{n}"), "int")).collect();
    let payload = |rng: &mut Rng| {
        (0..FIELDS).rev().map(|n| (format!("field_{n}"), rng.u16(..).into())).collect::<Map<_, _>>().into()
    };
    Shape { name: "wide-schema", fields, payload, scale: 0.1, ..orders() }
}

/// Each differs from `orders` in one way. The one with TLS is last, as it needs another broker.
pub fn all() -> Vec<Shape> {
    vec![
        orders(),
        Shape { name: "1000-keys-held", held: 1000, ..orders() },
        Shape { name: "passthrough", passthrough: true, ..orders() },
        sized::<100>("payload-100B", 1.0),
        sized::<10_000>("payload-10kB", 0.05),
        sized::<900_000>("payload-900kB", 0.0005),
        Shape { name: "jsonb-column", column: Some("jsonb"), ..orders() },
        Shape { name: "text-column", column: Some("text"), ..orders() },
        deep(),
        wide(),
        Shape { name: "200-types-50-topics", types: 200, topics: 50, ..orders() },
        Shape { name: "128-partitions", partitions: 128, ..orders() },
        Shape { name: "hot-key", keys: 1, ..orders() },
        Shape { name: "busy-database", other_rows: 99, scale: 0.05, ..orders() },
        Shape { name: "tenfold-backlog", scale: 10.0, ..orders() },
        Shape { name: "tls", tls: true, ..orders() },
    ]
}
