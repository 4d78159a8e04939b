//! A Kafka record's value as plain JSON, whatever framed it.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    Contracts, decode,
    json::write_string,
    registry::Client,
    route::data_schema_suffix,
    schema::Schema,
    wire::{CONFLUENT_MAGIC, SINGLE_OBJECT_MAGIC},
};
use crate::{
    config::Config,
    error::{Error, Result},
};

pub struct Decoder {
    registry: Option<Client>,
    /// `None` for an id that the registry does not know.
    by_id: HashMap<u32, Option<Arc<Schema>>>,
    /// With how each one's `ce_dataschema` ends.
    by_fingerprint: HashMap<u64, Vec<(String, Arc<Schema>)>>,
}

impl Decoder {
    pub fn new(config: &Config, contracts: &Contracts) -> Result<Self> {
        let mut by_fingerprint: HashMap<_, Vec<_>> = HashMap::new();
        for contract in contracts.iter() {
            for (&version, schema) in &contract.versions {
                let suffix = data_schema_suffix(&contract.name, version);
                by_fingerprint.entry(schema.fingerprint()).or_default().push((suffix, schema.clone()));
            }
        }
        Ok(Self {
            registry: config.registry.as_ref().map(Client::new).transpose()?,
            by_id: HashMap::new(),
            by_fingerprint,
        })
    }

    /// Appends the value as JSON on one line. Bytes that are neither Avro nor text become a base64 string.
    pub async fn write_json(
        &mut self,
        value: &[u8],
        data_schema: Option<&str>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        if let Some((schema, datum)) = self.unframe(value, data_schema).await? {
            if schema.and_then(|schema| decode::write_json(&schema, datum, out)).is_some() {
                return Ok(());
            }
            out.truncate(start);
            // Without the header it is a passthrough value that only happens to start like Avro.
            if let Some(name) = data_schema {
                return Err(Error::usage(
                    format!(
                        "cannot decode an event of {}: its schema is unknown or does not fit",
                        name.escape_debug()
                    ),
                    "use the registry and the contracts that the relay used",
                ));
            }
        }
        match str::from_utf8(value) {
            Ok(text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                out.extend(text.trim().bytes().filter(|byte| !b"\r\n".contains(byte)))
            }
            Ok(text) => write_string(text, out),
            Err(_) => write_string(&STANDARD.encode(value), out),
        }
        Ok(())
    }

    /// If the value is framed as Avro: its schema where known, and the datum.
    async fn unframe<'v>(
        &mut self,
        value: &'v [u8],
        data_schema: Option<&str>,
    ) -> Result<Option<(Option<Arc<Schema>>, &'v [u8])>> {
        if let Some((fingerprint, datum)) =
            value.strip_prefix(&SINGLE_OBJECT_MAGIC).and_then(<[u8]>::split_first_chunk)
        {
            let known =
                self.by_fingerprint.get(&u64::from_le_bytes(*fingerprint)).map_or(&[][..], Vec::as_slice);
            let named =
                known.iter().find(|(suffix, _)| data_schema.is_some_and(|name| name.ends_with(suffix)));
            return Ok(Some((named.or(known.first()).map(|(_, schema)| schema.clone()), datum)));
        }
        let Some((id, datum)) = value.strip_prefix(&CONFLUENT_MAGIC).and_then(<[u8]>::split_first_chunk)
        else {
            return Ok(None);
        };
        let id = u32::from_be_bytes(*id);
        if let Some(registry) =
            self.registry.as_ref().filter(|_| !self.by_id.contains_key(&id) && i32::try_from(id).is_ok())
        {
            self.by_id.insert(id, registry.schema(id).await?.map(Arc::new));
        }
        Ok(Some((self.by_id.get(&id).cloned().flatten(), datum)))
    }
}
