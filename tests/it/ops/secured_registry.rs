//! The real registry, behind a front that speaks TLS and asks for a password.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use testbed::{Authority, Identity, ORDER_SCHEMA, Registry, World, order_payload};

/// Serves for as long as the tests run, and gives its port.
fn start_front(identity: &Identity, password: Arc<Mutex<&'static str>>) -> u16 {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(&identity.certificate).unwrap();
    tls.set_private_key_file(&identity.key, SslFiletype::PEM).unwrap();
    let (tls, listener) = (tls.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().filter_map(|socket| tls.accept(socket).ok()) {
            let _ = answer(client, || *password.lock().unwrap());
        }
    });
    port
}

fn answer(client: impl Read + Write, password: impl Fn() -> &'static str) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let head: Vec<_> =
        client.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    client.read_exact(&mut body)?;
    let credentials = BASE64_STANDARD.encode(format!("relay:{}", password()));
    let (status, body) = if header("authorization: Basic ") == Some(&credentials) {
        let request: Vec<_> = head[0].split(' ').collect();
        let response =
            Registry::shared().request(request[0], request[1], serde_json::from_slice(&body).ok().as_ref());
        (response.status, response.body)
    } else {
        (401, r#"{"error_code": 401, "message": "Unauthorized"}"#.into())
    };
    let length = body.len();
    write!(
        client.get_mut(),
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

#[test]
fn the_relay_needs_the_authority_and_the_password_and_follows_a_rotation() {
    let (authority, password) = (Authority::create(), Arc::new(Mutex::new("hunter2:%old")));
    let port = start_front(&authority.issue("localhost"), password.clone());
    let world = World::builder().registry(&format!("https://localhost:{port}")).build();
    world.setup();
    let file = world.dir.write("password", "hunter2-wrong");
    world.configure(&format!(
        "registry = {{ username = 'relay', password = '${{file:{}}}' }}",
        file.display()
    ));
    let complains_of = |cause: &str| {
        let report = world.run(&["doctor", "--log-level", "debug"]).says(cause);
        assert!(report.code != 0 && !format!("{report:?}").contains("hunter2"), "{report:?}");
    };
    complains_of("certificate verify failed");
    world.configure(&format!("registry.ca = '{}'", authority.certificate().display()));
    complains_of("401");

    world.dir.write("password", "hunter2:%old\n");
    let relay = world.start();
    let id = world.order("a");
    world.records("orders", 1);
    world.run(&["tail"]).success().says(&id).says("19.90");

    *password.lock().unwrap() = "hunter2-new";
    world.dir.write("password", "hunter2-new");
    world.contract(
        "order.paid",
        "topic = '{name}.orders'\nsubject = 'topic-record'",
        &[&ORDER_SCHEMA.replace("Placed", "Paid")],
    );
    world.emit("order.paid", "a", &order_payload("a"));
    assert_eq!(world.records("orders", 2)[1].header("ce_type"), Some("order.paid"));
    assert!(!relay.log().contains("hunter2"));
}
