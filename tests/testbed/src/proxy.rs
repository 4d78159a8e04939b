//! A TCP proxy that makes network faults.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::Port;

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

#[derive(Default)]
struct State {
    target: String,
    cut: bool,
    dropped: bool,
    stalled: Vec<Direction>,
    delay: Duration,
    accepted: usize,
    open: BTreeMap<usize, [TcpStream; 2]>,
}

#[derive(Default)]
struct Link {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Proxy {
    port: Port,
    link: Arc<Link>,
}

impl Proxy {
    /// Forwards to `target`, which is `HOST:PORT`.
    pub fn to(target: &str) -> Proxy {
        let proxy = Proxy { port: Port::reserve(), link: Arc::default() };
        proxy.redirect(target);
        let listener = TcpListener::bind(proxy.address()).unwrap();
        let link = proxy.link.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if link.state.lock().unwrap().dropped {
                    break;
                }
                let link = link.clone();
                thread::spawn(move || link.serve(client));
            }
        });
        proxy
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn target(&self) -> String {
        self.link.state.lock().unwrap().target.clone()
    }

    /// Sends new connections elsewhere, as a failover's DNS change does.
    pub fn redirect(&self, target: &str) {
        self.change(|state| state.target = target.into());
    }

    /// Closes every connection, and new ones until `heal`. Bytes held back are lost.
    pub fn cut(&self) {
        self.change(|state| {
            state.cut = true;
            state.stalled.clear();
            for socket in state.open.values().flatten() {
                let _ = socket.shutdown(Shutdown::Both);
            }
        });
    }

    /// Holds back all bytes until `heal`, while connections stay open.
    pub fn stall(&self) {
        self.change(|state| state.stalled = vec![Direction::Request, Direction::Reply]);
    }

    /// Lets the server act on requests, but holds back its replies until `heal`.
    pub fn stall_replies(&self) {
        self.change(|state| state.stalled = vec![Direction::Reply]);
    }

    /// Delays each direction by `one_way`.
    pub fn delay(&self, one_way: Duration) {
        self.change(|state| state.delay = one_way);
    }

    pub fn heal(&self) {
        self.change(|state| (state.cut, state.stalled, state.delay) = Default::default());
    }

    /// How many connections have been forwarded so far.
    pub fn connections(&self) -> usize {
        self.link.state.lock().unwrap().accepted
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.link.state.lock().unwrap());
        self.link.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.change(|state| state.dropped = true);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address());
    }
}

impl Link {
    fn serve(&self, client: TcpStream) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        if state.cut {
            return Ok(());
        }
        let server = TcpStream::connect(&state.target)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        state.accepted += 1;
        let id = state.accepted;
        state.open.insert(id, [client.try_clone()?, server.try_clone()?]);
        drop(state);
        thread::scope(|scope| {
            scope.spawn(|| self.forward(&client, &server, Direction::Request));
            self.forward(&server, &client, Direction::Reply);
        });
        self.state.lock().unwrap().open.remove(&id);
        Ok(())
    }

    /// Reads on one thread and writes on another, so that a delay does not also cap the rate.
    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream, direction: Direction) {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut buffer = vec![0; CHUNK_BYTES];
                loop {
                    // An empty chunk stands for the end, which is delayed and stalled as data is.
                    let length = from.read(&mut buffer).unwrap_or(0);
                    if sender.send((Instant::now(), buffer[..length].to_vec())).is_err() || length == 0 {
                        break;
                    }
                }
            });
            for (read_at, chunk) in chunks {
                let state = self.state.lock().unwrap();
                let delay = self.changed.wait_while(state, |s| s.stalled.contains(&direction)).unwrap().delay;
                thread::sleep(delay.saturating_sub(read_at.elapsed()));
                if to.write_all(&chunk).is_err() {
                    let _ = from.shutdown(Shutdown::Both);
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Write);
        });
    }
}
