//! A proxy that holds back one EndTxn request, and delivers it in the middle of that id's next transaction.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use testbed::Proxy;

const PRODUCE: [u8; 2] = [0, 0];
const END_TXN: [u8; 2] = [0, 26];

enum Stage {
    Passing,
    Armed,
    Holding { request: Vec<u8>, id: Vec<u8> },
    Answered(i16),
}

pub struct LateCommit<'a> {
    link: &'a Proxy,
    broker: String,
    stage: Arc<Mutex<Stage>>,
}

impl<'a> LateCommit<'a> {
    /// Stands between `link` and its broker until dropped.
    pub fn behind(link: &'a Proxy) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { link, broker: link.target(), stage: Arc::new(Mutex::new(Stage::Passing)) };
        link.redirect(&listener.local_addr().unwrap().to_string());
        let (broker, stage) = (proxy.broker.clone(), proxy.stage.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (broker, stage) = (broker.clone(), stage.clone());
                thread::spawn(move || serve(&client, &broker, &stage));
            }
        });
        proxy
    }

    pub fn hold_back_next_commit(&self) {
        *self.stage.lock().unwrap() = Stage::Armed;
    }

    /// The broker's error code for the late request.
    pub fn answer(&self) -> Option<i16> {
        if let Stage::Answered(code) = *self.stage.lock().unwrap() { Some(code) } else { None }
    }
}

impl Drop for LateCommit<'_> {
    fn drop(&mut self) {
        self.link.redirect(&self.broker);
    }
}

fn serve(client: &TcpStream, broker: &str, stage: &Mutex<Stage>) -> io::Result<()> {
    let server = TcpStream::connect(broker)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &*client));
        let outcome = pass_requests(client, &server, broker, stage);
        let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
        outcome
    })
}

fn pass_requests(
    client: &TcpStream,
    mut server: &TcpStream,
    broker: &str,
    stage: &Mutex<Stage>,
) -> io::Result<()> {
    loop {
        let frame = read_frame(client)?;
        let (kind, mut stage) = (&frame[4..6], stage.lock().unwrap());
        if kind == END_TXN && matches!(*stage, Stage::Armed) {
            // The header ends with the client's name, and the body begins with the transactional id.
            let id = string(&frame[14 + string(&frame[12..]).len()..]).to_vec();
            *stage = Stage::Holding { request: frame, id };
            // The client loses its connection, and sends the request again.
            return Ok(());
        }
        server.write_all(&frame)?;
        if let Stage::Holding { request, id } = &*stage
            && kind == PRODUCE
            && frame.windows(id.len()).any(|window| window == id)
        {
            // This partition's records reach the log, while the lock keeps back those of the others.
            thread::sleep(Duration::from_millis(300));
            let mut late = TcpStream::connect(broker)?;
            late.write_all(request)?;
            let reply = read_frame(&late)?;
            *stage = Stage::Answered(i16::from_be_bytes([reply[12], reply[13]]));
        }
    }
}

/// A request or a reply, with its length in front.
fn read_frame(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut frame[4..]).map(|()| frame)
}

fn string(bytes: &[u8]) -> &[u8] {
    &bytes[2..][..u16::from_be_bytes([bytes[0], bytes[1]]).into()]
}
