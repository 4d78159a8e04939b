//! A proxy that holds back one EndTxn request, and delivers it in the middle of that id's next transaction.

use std::{
    io::{self, Write},
    net::TcpStream,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use testbed::Proxy;

use super::wiretap::{END_TXN, PRODUCE, Wiretap, read_frame, transactional_id};

enum Stage {
    Passing,
    Armed,
    Holding { request: Vec<u8>, id: Vec<u8> },
    Answered(i16),
}

pub struct LateCommit<'a> {
    _wiretap: Wiretap<'a>,
    stage: Arc<Mutex<Stage>>,
}

impl<'a> LateCommit<'a> {
    pub fn behind(link: &'a Proxy) -> Self {
        let stage = Arc::new(Mutex::new(Stage::Passing));
        let shared = stage.clone();
        Self {
            _wiretap: Wiretap::behind(link, move |client, server| pass_requests(client, server, &shared)),
            stage,
        }
    }

    pub fn hold_back_next_commit(&self) {
        *self.stage.lock().unwrap() = Stage::Armed;
    }

    /// The broker's error code for the late request.
    pub fn answer(&self) -> Option<i16> {
        if let Stage::Answered(code) = *self.stage.lock().unwrap() { Some(code) } else { None }
    }
}

fn pass_requests(client: &TcpStream, mut server: &TcpStream, stage: &Mutex<Stage>) -> io::Result<()> {
    loop {
        let frame = read_frame(client)?;
        let (kind, mut stage) = (&frame[4..6], stage.lock().unwrap());
        if kind == END_TXN && matches!(*stage, Stage::Armed) {
            let id = transactional_id(&frame).to_vec();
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
            let mut late = TcpStream::connect(server.peer_addr()?)?;
            late.write_all(request)?;
            let reply = read_frame(&late)?;
            *stage = Stage::Answered(i16::from_be_bytes([reply[12], reply[13]]));
        }
    }
}
