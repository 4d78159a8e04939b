//! librdkafka's admin requests. The crate's `AdminClient` has no authorised operations or isolation level,
//! hides per-topic errors, and never refreshes an OAuth token.
//!
//! Safety, throughout: each object is freed by its [`Owned`], librdkafka copies a request's arguments, and
//! results are copied out before the event that owns them is dropped.

use std::{collections::BTreeMap, ffi::c_char, ptr::null_mut};

use rdkafka::{
    TopicPartitionList,
    bindings::{self as sys, rd_kafka_AclOperation_t as Operation, rd_kafka_admin_op_t as Op},
    error::RDKafkaErrorCode as Code,
    producer::Producer as _,
};

use super::{
    client::{PATIENCE, Producer},
    cluster::NewTopic,
    native::{Owned, array, c_string, text},
};
use crate::batch::TopicInfo;

/// A code, and the broker's own words.
pub type Refusal = (Code, String);

type ByTopic<T> = Result<Vec<(String, T)>, Refusal>;
type Options = *mut sys::rd_kafka_AdminOptions_t;

fn request(
    client: &Producer,
    op: Op,
    send: impl FnOnce(*mut sys::rd_kafka_t, Options, *mut sys::rd_kafka_queue_t),
) -> Result<Owned<sys::rd_kafka_event_t>, Refusal> {
    let (handle, timeout_ms) = (client.client().native_ptr(), PATIENCE.as_millis() as i32);
    // SAFETY: see the module's docs.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(handle), sys::rd_kafka_queue_destroy);
        let options =
            Owned::new(sys::rd_kafka_AdminOptions_new(handle, op), sys::rd_kafka_AdminOptions_destroy);
        sys::rd_kafka_AdminOptions_set_request_timeout(options.ptr, timeout_ms, null_mut(), 0);
        send(handle, options.ptr, queue.ptr);
        let event =
            Owned::new(sys::rd_kafka_queue_poll(queue.ptr, 2 * timeout_ms), sys::rd_kafka_event_destroy);
        if event.ptr.is_null() {
            return Err((Code::OperationTimedOut, "no answer".into()));
        }
        match sys::rd_kafka_event_error(event.ptr).into() {
            Code::NoError => Ok(event),
            code => Err((code, text(sys::rd_kafka_event_error_string(event.ptr)))),
        }
    }
}

/// Partitions and permissions; `settings` stays empty.
pub fn describe_topics(client: &Producer, names: &[String]) -> ByTopic<Result<TopicInfo, Code>> {
    let names: Vec<_> = names.iter().map(|name| c_string(name)).collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: see the module's docs.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::new(topics, sys::rd_kafka_TopicCollection_destroy);
        let event = request(client, Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |handle, options, queue| {
            sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            sys::rd_kafka_DescribeTopics(handle, topics.ptr, options, queue);
        })?;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.ptr);
        let describe = |topic| {
            let error = sys::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                return Err(sys::rd_kafka_error_code(error).into());
            }
            let allowed = array(|n| sys::rd_kafka_TopicDescription_authorized_operations(topic, n));
            let may = |operation| (!allowed.is_empty()).then(|| allowed.contains(&operation));
            Ok(TopicInfo {
                partitions: array(|n| sys::rd_kafka_TopicDescription_partitions(topic, n)).len() as u32,
                can_write: may(Operation::RD_KAFKA_ACL_OPERATION_WRITE),
                can_read: may(Operation::RD_KAFKA_ACL_OPERATION_READ),
                settings: BTreeMap::new(),
            })
        };
        Ok(array(|n| sys::rd_kafka_DescribeTopics_result_topics(result, n))
            .into_iter()
            .map(|topic| (text(sys::rd_kafka_TopicDescription_name(topic)), describe(topic)))
            .collect())
    }
}

/// Each topic's settings; none for a topic whose settings we may not see.
pub fn topic_settings(client: &Producer, names: &[String]) -> ByTopic<BTreeMap<String, String>> {
    // SAFETY: see the module's docs.
    unsafe {
        let resource = |name: &String| {
            let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let resource = sys::rd_kafka_ConfigResource_new(kind, c_string(name).as_ptr());
            Owned::new(resource, sys::rd_kafka_ConfigResource_destroy)
        };
        let resources: Vec<_> = names.iter().map(resource).collect();
        let mut pointers: Vec<_> = resources.iter().map(|resource| resource.ptr).collect();
        let event = request(client, Op::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |handle, options, queue| {
            sys::rd_kafka_DescribeConfigs(handle, pointers.as_mut_ptr(), pointers.len(), options, queue);
        })?;
        let result = sys::rd_kafka_event_DescribeConfigs_result(event.ptr);
        let setting = |entry| {
            (text(sys::rd_kafka_ConfigEntry_name(entry)), text(sys::rd_kafka_ConfigEntry_value(entry)))
        };
        let settings = |topic| {
            let entries = array(|n| sys::rd_kafka_ConfigResource_configs(topic, n));
            (text(sys::rd_kafka_ConfigResource_name(topic)), entries.into_iter().map(setting).collect())
        };
        Ok(array(|n| sys::rd_kafka_DescribeConfigs_result_resources(result, n))
            .into_iter()
            .map(settings)
            .collect())
    }
}

/// In one request, with the broker's default replication factor.
pub fn create_topics(client: &Producer, topics: &[&NewTopic]) -> ByTopic<Result<(), Refusal>> {
    // SAFETY: see the module's docs.
    unsafe {
        let native = |topic: &&NewTopic| {
            let partitions = topic.partitions.map_or(-1, |count| count as i32);
            let new =
                sys::rd_kafka_NewTopic_new(c_string(&topic.name).as_ptr(), partitions, -1, null_mut(), 0);
            let new = Owned::new(new, sys::rd_kafka_NewTopic_destroy);
            if new.ptr.is_null() {
                return Err((Code::InvalidPartitions, format!("`{}` has too many partitions", topic.name)));
            }
            for (name, value) in topic.settings {
                sys::rd_kafka_NewTopic_set_config(new.ptr, c_string(name).as_ptr(), c_string(value).as_ptr());
            }
            Ok(new)
        };
        let topics = topics.iter().map(native).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = topics.iter().map(|topic| topic.ptr).collect();
        let event = request(client, Op::RD_KAFKA_ADMIN_OP_CREATETOPICS, |handle, options, queue| {
            sys::rd_kafka_CreateTopics(handle, pointers.as_mut_ptr(), pointers.len(), options, queue);
        })?;
        let result = sys::rd_kafka_event_CreateTopics_result(event.ptr);
        Ok(array(|n| sys::rd_kafka_CreateTopics_result_topics(result, n))
            .into_iter()
            .map(|topic| (text(sys::rd_kafka_topic_result_name(topic)), outcome(topic)))
            .collect())
    }
}

pub fn delete_topic(client: &Producer, name: &str) -> Result<(), Refusal> {
    // SAFETY: see the module's docs.
    unsafe {
        let mut old = Owned::new(
            sys::rd_kafka_DeleteTopic_new(c_string(name).as_ptr()),
            sys::rd_kafka_DeleteTopic_destroy,
        );
        let event = request(client, Op::RD_KAFKA_ADMIN_OP_DELETETOPICS, |handle, options, queue| {
            sys::rd_kafka_DeleteTopics(handle, &mut old.ptr, 1, options, queue);
        })?;
        let result = sys::rd_kafka_event_DeleteTopics_result(event.ptr);
        array(|n| sys::rd_kafka_DeleteTopics_result_topics(result, n))
            .into_iter()
            .try_for_each(|topic| outcome(topic))
    }
}

unsafe fn outcome(result: *const sys::rd_kafka_topic_result_t) -> Result<(), Refusal> {
    // SAFETY: see the module's docs.
    unsafe {
        match sys::rd_kafka_topic_result_error(result).into() {
            Code::NoError => Ok(()),
            code => Err((code, text(sys::rd_kafka_topic_result_error_string(result)))),
        }
    }
}

/// Resolves each partition's query (beginning, end or a time) to an offset, by partition.
pub fn list_offsets(
    client: &Producer,
    queries: &TopicPartitionList,
    committed: bool,
) -> Result<BTreeMap<i32, i64>, Refusal> {
    use sys::rd_kafka_IsolationLevel_t::*;
    let level = if committed {
        RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED
    } else {
        RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED
    };
    // SAFETY: see the module's docs.
    unsafe {
        let event = request(client, Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS, |handle, options, queue| {
            sys::rd_kafka_AdminOptions_set_isolation_level(options, level);
            sys::rd_kafka_ListOffsets(handle, queries.ptr(), options, queue);
        })?;
        let result = sys::rd_kafka_event_ListOffsets_result(event.ptr);
        let offset = |info| {
            let partition = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
            match partition.err.into() {
                Code::NoError => Ok((partition.partition, partition.offset)),
                code => Err((code, code.to_string())),
            }
        };
        array(|n| sys::rd_kafka_ListOffsets_result_infos(result, n)).into_iter().map(offset).collect()
    }
}
