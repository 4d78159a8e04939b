//! Kafka clusters, which create no topic by themselves.
//!
//! Each broker has a `CLIENT` listener for the code under test, which may be secured or behind a proxy,
//! and a plain `INTERNAL` one for the other brokers and for the test itself.

use std::fs;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use crate::{
    Identity, Jvm, PATIENCE, Port, Process, Proxy, Reader, Record, Signal, TempDir, block_on, wait_for,
    wait_until,
};

/// How long one attempt at a request may take, where it is tried again.
pub(crate) const ATTEMPT: Duration = Duration::from_secs(5);

pub struct KafkaBuilder {
    brokers: usize,
    host: String,
    protocol: String,
    properties: String,
    proxied: bool,
    jvm: Jvm,
}

impl KafkaBuilder {
    /// With three, topics have three replicas and survive the loss of any one broker.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    /// A broker setting, which overrides ours.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties += &format!("{name}={value}\n");
        self
    }

    /// The security protocol of the `CLIENT` listener, such as `SASL_PLAINTEXT`.
    pub fn protocol(mut self, protocol: &str) -> Self {
        self.protocol = protocol.into();
        self
    }

    /// The name or address of the `CLIENT` listener.
    pub fn host(mut self, host: &str) -> Self {
        self.host = host.into();
        self
    }

    /// Serves TLS on the `CLIENT` listener, with a certificate for `localhost`.
    pub fn tls(self, identity: &Identity) -> Self {
        let pem = |path| fs::read_to_string(path).unwrap().replace('\n', "\\n");
        self.protocol("SSL")
            .host("localhost")
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.key", &pem(&identity.key))
            .property("ssl.keystore.certificate.chain", &pem(&identity.certificate))
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.certificates", &pem(&identity.authority))
    }

    /// Puts each `CLIENT` listener behind a [`Proxy`].
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    pub fn jvm(mut self, jvm: Jvm) -> Self {
        self.jvm = jvm;
        self
    }

    pub fn start(self) -> Arc<Kafka> {
        let brokers: Vec<Broker> = (0..self.brokers).map(|_| Broker::new(self.proxied)).collect();
        let cluster_id: String = (0..21).map(|_| fastrand::alphabetic()).chain(['A']).collect();
        let format = |(id, broker): (usize, &Broker)| {
            let file = broker.dir.write("server.properties", self.properties_of(id, &brokers));
            let mut java = Jvm::QuickStart.command(&["kafka"]);
            java.args(["kafka.tools.StorageTool", "format", "-t", &cluster_id, "-c"]).arg(file);
            Process::start("Kafka's storage tool", &mut java)
        };
        for formatting in brokers.iter().enumerate().map(format).collect::<Vec<_>>() {
            formatting.wait().success();
        }
        brokers.iter().for_each(|broker| broker.start(self.jvm));
        let list =
            |address: &dyn Fn(&Broker) -> String| brokers.iter().map(address).collect::<Vec<_>>().join(",");
        let kafka = Kafka {
            bootstrap: list(&|broker| format!("{}:{}", self.host, broker.advertised_port())),
            internal: list(&|broker| broker.internal.address()),
            jvm: self.jvm,
            brokers,
        };
        (0..self.brokers).for_each(|id| kafka.wait_for_broker(id));
        Arc::new(kafka)
    }

    fn properties_of(&self, id: usize, brokers: &[Broker]) -> String {
        let KafkaBuilder { host, protocol, properties, .. } = self;
        let broker @ Broker { client, internal, controller, dir, .. } = &brokers[id];
        let voters =
            brokers.iter().enumerate().map(|(id, broker)| format!("{id}@{}", broker.controller.address()));
        let voters = voters.collect::<Vec<_>>().join(",");
        let (advertised, data) = (broker.advertised_port(), dir.join("data").display().to_string());
        let (replicas, in_sync) = (brokers.len().min(3), brokers.len().min(3) / 2 + 1);
        format!(
            "node.id={id}
             process.roles=broker,controller
             listeners=CLIENT://{host}:{client},INTERNAL://127.0.0.1:{internal},CONTROLLER://127.0.0.1:{controller}
             advertised.listeners=CLIENT://{host}:{advertised},INTERNAL://127.0.0.1:{internal}
             listener.security.protocol.map=CLIENT:{protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
             inter.broker.listener.name=INTERNAL
             controller.listener.names=CONTROLLER
             controller.quorum.voters={voters}
             log.dirs={data}
             auto.create.topics.enable=false
             default.replication.factor={replicas}
             min.insync.replicas={in_sync}
             offsets.topic.replication.factor={replicas}
             offsets.topic.num.partitions={replicas}
             transaction.state.log.replication.factor={replicas}
             transaction.state.log.num.partitions={replicas}
             transaction.state.log.min.isr={in_sync}
             group.initial.rebalance.delay.ms=0
             log.cleaner.dedupe.buffer.size=8388608
             {properties}"
        )
    }
}

struct Broker {
    process: Mutex<Option<Process>>,
    proxy: Option<Proxy>,
    client: Port,
    internal: Port,
    controller: Port,
    dir: TempDir,
}

impl Broker {
    fn new(proxied: bool) -> Broker {
        let [client, internal, controller] = [(); 3].map(|()| Port::reserve());
        let proxy = proxied.then(|| Proxy::to(&client.address()));
        Broker { process: Mutex::new(None), proxy, client, internal, controller, dir: TempDir::new("kafka") }
    }

    fn advertised_port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.client.number(), Proxy::port)
    }

    fn start(&self, jvm: Jvm) {
        let mut java = jvm.command(&["kafka"]);
        java.args(["-Xmx1g", "kafka.Kafka"]).arg(self.dir.join("server.properties"));
        *self.process.lock().unwrap() = Some(Process::start("a Kafka broker", &mut java));
    }

    fn with_process<T>(&self, action: impl FnOnce(&Process) -> T) -> T {
        let process = self.process.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        action(process.as_ref().expect("the broker has been started"))
    }
}

/// Brokers are numbered from 0.
pub struct Kafka {
    bootstrap: String,
    internal: String,
    jvm: Jvm,
    brokers: Vec<Broker>,
}

impl Kafka {
    /// For a cluster of the caller's own, which costs some seconds.
    pub fn builder() -> KafkaBuilder {
        KafkaBuilder {
            brokers: 1,
            host: "127.0.0.1".into(),
            protocol: "PLAINTEXT".into(),
            properties: String::new(),
            proxied: false,
            jvm: Jvm::default(),
        }
    }

    /// One broker for the whole process: the one at `OUTBOXD_TEST_KAFKA`, or else a new one.
    /// Tests must not disturb it.
    pub fn shared() -> Arc<Kafka> {
        static SHARED: LazyLock<Arc<Kafka>> = LazyLock::new(|| match std::env::var("OUTBOXD_TEST_KAFKA") {
            Ok(address) => Arc::new(Kafka {
                bootstrap: address.clone(),
                internal: address,
                jvm: Jvm::default(),
                brokers: Vec::new(),
            }),
            Err(_) => Kafka::builder().start(),
        });
        SHARED.clone()
    }

    /// The addresses for the code under test.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// Settings for a client of the test's own, which passes by proxies and security.
    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.internal).set_log_level(RDKafkaLogLevel::Emerg);
        config.set("reconnect.backoff.max.ms", "200").set("retry.backoff.ms", "20");
        config
    }

    /// One of Kafka's own tools, such as `ConsoleProducer` or `AclCommand`, pointed at this cluster.
    pub fn tool(&self, class: &str) -> Command {
        let mut java = Jvm::QuickStart.command(&["kafka"]);
        let package = if class == "ConfigCommand" { "kafka.admin" } else { "org.apache.kafka.tools" };
        java.args([&format!("{package}.{class}"), "--bootstrap-server", &self.internal]);
        java
    }

    pub fn proxy(&self, broker: usize) -> &Proxy {
        self.brokers[broker].proxy.as_ref().expect("the cluster was built with `proxied`")
    }

    pub fn pause(&self, broker: usize) {
        self.brokers[broker].with_process(|process| process.signal(Signal::Stop));
    }

    pub fn resume(&self, broker: usize) {
        self.brokers[broker].with_process(|process| process.signal(Signal::Continue));
    }

    pub fn kill(&self, broker: usize) {
        self.brokers[broker].with_process(Process::kill);
    }

    /// Shuts a broker down in good order.
    pub fn stop(&self, broker: usize) {
        self.brokers[broker].with_process(|process| {
            process.signal(Signal::Terminate);
            process.wait();
        });
    }

    /// Starts a broker again, stopping it first if it still runs.
    pub fn restart(&self, broker: usize) {
        self.stop(broker);
        self.brokers[broker].start(self.jvm);
        self.wait_for_broker(broker);
    }

    /// Waits until the broker answers, and knows of all others that run.
    fn wait_for_broker(&self, id: usize) {
        let broker = &self.brokers[id];
        let running =
            self.brokers.iter().filter(|other| other.with_process(Process::status).is_none()).count();
        let admin: AdminClient<_> =
            self.client_config().set("bootstrap.servers", broker.internal.address()).create().unwrap();
        wait_until("Kafka to start", || {
            broker.with_process(Process::assert_running);
            let metadata = admin.inner().fetch_metadata(None, Duration::from_secs(1));
            metadata.is_ok_and(|metadata| metadata.brokers().len() >= running)
                && std::net::TcpStream::connect(broker.internal.address()).is_ok()
        });
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().unwrap()
    }

    pub fn create_topic(&self, name: &str, partitions: usize, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(-1));
        topic.config = settings.to_vec();
        block_on(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(name, Some(partitions));
    }

    pub fn grow_topic(&self, name: &str, partitions: usize) {
        let growth = NewPartitions::new(name, partitions);
        block_on(self.admin().create_partitions([&growth], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(name, Some(partitions));
    }

    pub fn delete_topic(&self, name: &str) {
        block_on(self.admin().delete_topics(&[name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(name, None);
    }

    /// Deletes a partition's records before `offset`, as retention does.
    pub fn trim(&self, topic: &str, partition: i32, offset: i64) {
        let mut offsets = rdkafka::TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, rdkafka::Offset::Offset(offset)).unwrap();
        let outcome = block_on(self.admin().delete_records(&offsets, &AdminOptions::new())).unwrap();
        outcome.elements()[0].error().unwrap();
    }

    fn wait_for_partitions(&self, topic: &str, count: Option<usize>) {
        wait_until(&format!("{topic} to have {count:?} partitions"), || self.partitions(topic) == count);
    }

    fn metadata(&self, topic: &str) -> Metadata {
        let admin = self.admin();
        wait_for("Kafka's metadata", || admin.inner().fetch_metadata(Some(topic), ATTEMPT).ok())
    }

    /// `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Option<usize> {
        Some(self.metadata(topic).topics()[0].partitions().len()).filter(|count| *count > 0)
    }

    pub fn leader(&self, topic: &str, partition: usize) -> usize {
        wait_for("a leader", || {
            self.metadata(topic).topics()[0].partitions().get(partition)?.leader().try_into().ok()
        })
    }

    /// Appends one record outside any transaction.
    pub fn produce(&self, topic: &str, key: &[u8], value: &[u8]) {
        self.produce_with_headers(topic, key, value, &[]);
    }

    pub fn produce_with_headers(
        &self,
        topic: &str,
        key: &[u8],
        value: &[u8],
        headers: &[(String, Option<Vec<u8>>)],
    ) {
        let headers = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: value.as_ref() }));
        let producer: ThreadedProducer<Deliveries> = self
            .client_config()
            .set("partitioner", "murmur2_random")
            .create_with_context(Deliveries)
            .unwrap();
        let (sender, outcome) = mpsc::channel();
        let record = BaseRecord::with_opaque_to(topic, Box::new(sender)).key(key).payload(value);
        producer.send(record.headers(headers)).map_err(|(error, _)| error).unwrap();
        outcome.recv_timeout(PATIENCE).unwrap().unwrap();
    }

    /// Everything committed to the topic so far; see [`Reader::read_to_end`].
    pub fn read(&self, topic: &str) -> Vec<Record> {
        Reader::new(self, topic).read_to_end()
    }
}

/// Tells the sender of each record how its delivery ended.
struct Deliveries;

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<mpsc::Sender<KafkaResult<()>>>;

    fn delivery(&self, result: &DeliveryResult<'_>, sender: Self::DeliveryOpaque) {
        let _ = sender.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone()));
    }
}
