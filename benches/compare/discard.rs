//! A reader that takes the slot's messages and throws them away: the ceiling over any relay's rate.
//!
//! An eager reader makes the WAL sender send a packet per message, which slows it down. So several ways
//! of pacing are tried on the same backlog, and the best counts.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::{Domain, Socket, Type};

use crate::plan::Load;
use crate::results::{Metric, Sample};
use crate::rig::role;
use crate::stage::Stage;
use crate::usage::cpu_seconds;

/// The receive buffer in kB (0 leaves it to the kernel), and the nap in ms when the socket runs dry.
const PACINGS: [(usize, u64); 5] = [(0, 0), (0, 20), (32, 2), (32, 5), (32, 20)];
const BUFFER_BYTES: usize = 4 << 20;
/// A message's tag and length.
const HEADER_BYTES: usize = 5;
/// `w`, two WAL positions and a time come before the pgoutput message.
const XLOG_DATA_BYTES: usize = 25;

pub struct Trials {
    stage: Stage,
}

impl Trials {
    pub fn new(stage: Stage) -> Trials {
        Trials { stage }
    }

    pub fn drain(&mut self, count: u64, load: Load) -> Sample {
        let Load::Drain { rows_per_commit } = load else { unreachable!("it has only a rate") };
        self.stage.create_slot();
        self.stage.write_backlog(count, rows_per_commit);
        let postgres = &self.stage.world.postgres;
        // Nothing is confirmed, so each reader gets the whole backlog.
        let runs = PACINGS.map(|(buffer_kb, nap_ms)| {
            let cpu = cpu_seconds(postgres.pid());
            let mut reader = role("discard");
            reader.args([postgres.address(), self.stage.world.slot()]);
            reader.args([count, buffer_kb as u64, nap_ms].map(|number| number.to_string()));
            let seconds: f64 = testbed::run(&mut reader).success().stdout.trim().parse().unwrap();
            self.stage.wait_for_idle_slot();
            (seconds, cpu_seconds(postgres.pid()) - cpu)
        });
        self.stage.drop_slot();
        let (seconds, cpu) = runs.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        vec![
            (Metric::EventsPerSecond, count as f64 / seconds),
            (Metric::DatabaseCpuUs, cpu * 1e6 / count as f64),
        ]
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    address: SocketAddr,
    slot: String,
    inserts: u64,
    buffer_kb: usize,
    nap_ms: u64,
}

/// Prints the seconds from the start of the stream to the last of the expected inserts.
pub fn read(Arguments { address, slot, inserts, buffer_kb, nap_ms }: &Arguments) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    if *buffer_kb > 0 {
        socket.set_recv_buffer_size(buffer_kb * 1024)?;
    }
    socket.connect(&(*address).into())?;
    let mut socket = TcpStream::from(socket);
    let mut request = BytesMut::new();
    frontend::startup_message([("user", "postgres"), ("replication", "database")], &mut request)?;
    let start =
        format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names '{slot}')");
    socket.write_all(&request.split())?;
    frontend::query(&start, &mut request)?;

    let (mut buffer, mut filled) = (vec![0; BUFFER_BYTES], 0);
    let (mut seen, mut started) = (0, Instant::now());
    while seen < *inserts {
        match socket.read(&mut buffer[filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(*nap_ms))
            }
            Err(error) => return Err(error),
        }
        let mut rest = &buffer[..filled];
        while let Some((tag, body)) = next_message(&mut rest) {
            match tag {
                b'Z' => {
                    started = Instant::now();
                    socket.write_all(&request)?;
                    socket.set_nonblocking(*nap_ms > 0)?;
                }
                b'd' if body[0] == b'w' && body[XLOG_DATA_BYTES] == b'I' => seen += 1,
                b'E' => return Err(io::Error::other(String::from_utf8_lossy(body))),
                _ => {}
            }
        }
        let unread = filled - rest.len()..filled;
        filled = unread.len();
        buffer.copy_within(unread, 0);
    }
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}

fn next_message<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let &[tag, length @ ..] = bytes.first_chunk::<HEADER_BYTES>()?;
    let (message, rest) = bytes.split_at_checked(1 + u32::from_be_bytes(length) as usize)?;
    *bytes = rest;
    Some((tag, &message[HEADER_BYTES..]))
}
