//! Stands between a link and its broker, and lets a test decide what becomes of each request.

use std::{
    io::{self, Read},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use testbed::Proxy;

pub const PRODUCE: [u8; 2] = [0, 0];
pub const END_TXN: [u8; 2] = [0, 26];

/// Leaves the link when dropped.
pub struct Wiretap<'a> {
    link: &'a Proxy,
    broker: String,
}

impl<'a> Wiretap<'a> {
    /// `pass_requests` gets each connection's client and server. Replies pass by themselves.
    pub fn behind(
        link: &'a Proxy,
        pass_requests: impl Fn(&TcpStream, &TcpStream) -> io::Result<()> + Clone + Send + 'static,
    ) -> Self {
        let (listener, broker) = (TcpListener::bind("127.0.0.1:0").unwrap(), link.target());
        let wiretap = Self { link, broker: broker.clone() };
        link.redirect(&listener.local_addr().unwrap().to_string());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (broker, pass_requests) = (broker.clone(), pass_requests.clone());
                thread::spawn(move || {
                    let server = TcpStream::connect(broker)?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    thread::scope(|scope| {
                        scope.spawn(|| io::copy(&mut &server, &mut &client));
                        let outcome = pass_requests(&client, &server);
                        let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
                        outcome
                    })
                });
            }
        });
        wiretap
    }
}

impl Drop for Wiretap<'_> {
    fn drop(&mut self) {
        self.link.redirect(&self.broker);
    }
}

/// A request or a reply, with its length in front.
pub fn read_frame(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut frame[4..]).map(|()| frame)
}

/// Of an EndTxn request, whose header ends with the client's name and whose body begins with the id.
pub fn transactional_id(frame: &[u8]) -> &[u8] {
    string(&frame[14 + string(&frame[12..]).len()..])
}

fn string(bytes: &[u8]) -> &[u8] {
    &bytes[2..][..u16::from_be_bytes([bytes[0], bytes[1]]).into()]
}
