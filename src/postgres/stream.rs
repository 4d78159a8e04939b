//! The running replication stream.
//!
//! - Only [`Stream::confirm`] sends a flush position. Every other status says flush = 0, so that the slot stays put
//!   and a shutting-down server goes by the write position; an older flush position would keep it up for ever.
//! - Status goes out from a task of its own, so the server keeps the connection while nobody reads.

use std::{net::Shutdown, time::Duration};

use bytes::{Buf, BufMut, BytesMut};
use futures_util::FutureExt;
use postgres_protocol::message::frontend;
use socket2::Socket;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf},
    sync::watch,
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};

use super::{
    failure::lost,
    lend::Io,
    pace::Pace,
    pgoutput::{Decoder, FRAME_HEADER, Notice, POSTGRES_EPOCH, frame_header},
    session::{Session, is_busy},
    slot,
};
use crate::{
    config::Postgres,
    crash,
    error::Result,
    event::{Micros, Wal},
    position::Lsn,
};

const READ_BYTES: usize = 256 << 10;
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const CONFIRM_INTERVAL: Duration = Duration::from_millis(100);
const START_LIMIT: Duration = Duration::from_secs(15);
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// With `wal_sender_timeout = 0` a busy server owes no answer.
const UNTIMED_SILENCE_LIMIT: Duration = Duration::from_secs(300);
/// A change sent this long after its commit comes from a backlog.
const BEHIND: Micros = 50_000;

pub struct Stream {
    reader: ReadHalf<Io>,
    socket: Socket,
    buffer: BytesMut,
    decoder: Decoder,
    pace: Pace,
    feedback: watch::Sender<Feedback>,
    reporter: JoinHandle<std::io::Result<()>>,
    /// Time spent waiting in [`Stream::fill`] since the last byte.
    silence: Duration,
    silence_limit: Duration,
    /// Asks over another connection whether a silent server is merely busy, say with a table rewrite.
    inquiry: Option<JoinHandle<bool>>,
    config: Postgres,
    pid: i32,
}

#[derive(Debug, Clone, Copy, Default)]
struct Feedback {
    received: Lsn,
    confirmed: Lsn,
    pings: u64,
    closing: bool,
}

impl Stream {
    pub(super) async fn start(
        session: Session,
        slot: &str,
        command: &str,
        decoder: Decoder,
        sender_timeout: Duration,
    ) -> Result<Option<Self>> {
        let (config, pid) = (session.config.clone(), session.pid);
        let (mut io, socket) = session.into_link().await?;
        let mut buffer = BytesMut::with_capacity(READ_BYTES);
        let answer = timeout(START_LIMIT, request(&mut io, command, &mut buffer)).await;
        match answer.map_err(|_| lost("the stream did not start in time"))?? {
            None => {}
            Some(refusal) if refusal.sqlstate == "55006" => return Ok(None),
            Some(refusal) if refusal.sqlstate == "42704" => return Err(slot::lost(slot, None)),
            Some(refusal) => return Err(refusal.into()),
        }
        let (interval, silence_limit) = match sender_timeout {
            Duration::ZERO => (STATUS_INTERVAL, UNTIMED_SILENCE_LIMIT),
            limit => (STATUS_INTERVAL.min(limit / 4), limit),
        };
        let (reader, writer) = tokio::io::split(io);
        let (feedback, news) = watch::channel(Feedback::default());
        let pace = Pace::new(socket.try_clone().map_err(lost)?);
        let reporter = tokio::spawn(report(writer, news, interval));
        let (silence, inquiry) = (Duration::ZERO, None);
        Ok(Some(Self {
            reader,
            socket,
            buffer,
            decoder,
            pace,
            feedback,
            reporter,
            silence,
            silence_limit,
            inquiry,
            config,
            pid,
        }))
    }

    /// The WAL sender's process. A `Database` that sees it hold the slot is on the same server.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The next message among the bytes already read.
    pub fn try_next(&mut self) -> Result<Option<Wal>> {
        let wal = self.decoder.next(&mut self.buffer);
        if let Some(upto) = self.decoder.ping.take() {
            self.feedback.send_modify(|it| (it.received, it.pings) = (upto, it.pings + 1));
        }
        wal
    }

    /// Passes over the message that [`Stream::try_next`] has just refused.
    pub fn skip_message(&mut self) -> Result<()> {
        self.decoder.skip_frame(&self.buffer)
    }

    /// Waits for more bytes. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        if self.buffer.is_empty() && self.buffer.capacity() > 4 * READ_BYTES {
            self.buffer = BytesMut::new();
        }
        self.buffer.reserve(READ_BYTES / 2);
        self.pace.before_read(self.is_behind()).await;
        let before = self.buffer.len();
        if self.read().await? == 0 {
            return Err(lost("the server closed the stream"));
        }
        // TLS gives one record per read. An error or the end shows again on the next call.
        while self.buffer.len() < self.buffer.capacity().min(READ_BYTES)
            && matches!(self.reader.read_buf(&mut self.buffer).now_or_never(), Some(Ok(1..)))
        {}
        self.pace.has_read(self.buffer.len() - before);
        self.silence = Duration::ZERO;
        self.inquiry = None;
        Ok(())
    }

    async fn read(&mut self) -> Result<usize> {
        loop {
            let mut reading = std::pin::pin!(self.reader.read_buf(&mut self.buffer));
            let left = self.silence_limit.saturating_sub(self.silence);
            let stopwatch = Stopwatch(Instant::now(), &mut self.silence);
            if let Ok(count) = timeout(left, &mut reading).await {
                return count.map_err(lost);
            }
            drop(stopwatch);
            let inquiry =
                self.inquiry.get_or_insert_with(|| tokio::spawn(is_busy(self.config.clone(), self.pid)));
            let is_busy = tokio::select! {
                biased;
                count = reading => return count.map_err(lost),
                is_busy = inquiry => is_busy.unwrap_or(false),
            };
            (self.inquiry, self.silence) = (None, Duration::ZERO);
            if !is_busy {
                return Err(lost(format!("the stream has been silent for {:?}", self.silence_limit)));
            }
        }
    }

    pub fn is_behind(&self) -> bool {
        self.decoder.delay > BEHIND
    }

    /// Lets Postgres discard the WAL before `upto`. It cannot be taken back.
    pub fn confirm(&self, upto: Lsn) {
        self.feedback.send_modify(|it| it.confirmed = it.confirmed.max(upto));
    }

    /// Sends the last confirmation and waits, briefly, for the server to let go of the slot.
    pub async fn close(mut self) {
        self.feedback.send_modify(|it| it.closing = true);
        let _ = timeout(CLOSE_LIMIT, tokio::io::copy(&mut self.reader, &mut tokio::io::sink())).await;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        self.reporter.abort();
    }
}

/// Adds the time that it lived to a total, also when its future is cancelled.
struct Stopwatch<'a>(Instant, &'a mut Duration);

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        *self.1 += self.0.elapsed();
    }
}

/// Sends the command and reads up to CopyBothResponse, or to the error that it returns.
async fn request(io: &mut Io, command: &str, buffer: &mut BytesMut) -> Result<Option<Notice>> {
    frontend::query(command, buffer).map_err(lost)?;
    io.write_all_buf(buffer).await.map_err(lost)?;
    loop {
        match frame_header(buffer)?.filter(|(_, length)| buffer.len() >= FRAME_HEADER + length) {
            Some((b'E', length)) => return Ok(Some(Notice::read(&buffer[FRAME_HEADER..][..length]))),
            Some((tag, length)) => {
                buffer.advance(FRAME_HEADER + length);
                if tag == b'W' {
                    return Ok(None);
                }
            }
            None if io.read_buf(buffer).await.map_err(lost)? == 0 => {
                return Err(lost("the server closed it"));
            }
            None => {}
        }
    }
}

async fn report(
    mut writer: WriteHalf<Io>,
    mut news: watch::Receiver<Feedback>,
    interval: Duration,
) -> std::io::Result<()> {
    let mut sent = Feedback::default();
    let (mut next_status, mut next_confirm) = (Instant::now() + interval, Instant::now());
    loop {
        let (wanted, now) = (*news.borrow_and_update(), Instant::now());
        let mut out = BytesMut::new();
        let is_confirming = wanted.confirmed > sent.confirmed && (now >= next_confirm || wanted.closing);
        if is_confirming {
            put_status(&mut out, wanted.received.max(wanted.confirmed), wanted.confirmed, false);
            (sent.confirmed, next_confirm) = (wanted.confirmed, now + CONFIRM_INTERVAL);
        }
        // The timer's status asks for a reply, since a quiet server otherwise says nothing at all.
        let is_due = now >= next_status;
        if is_due || wanted.pings != sent.pings {
            put_status(&mut out, wanted.received.max(sent.confirmed), Lsn(0), is_due);
            sent.pings = wanted.pings;
        }
        if is_due {
            next_status = now + interval;
        }
        if wanted.closing {
            frontend::terminate(&mut out);
            return writer.write_all(&out).await;
        }
        writer.write_all(&out).await?;
        if is_confirming {
            crash::point("after_confirm");
        }
        let is_waiting = wanted.confirmed > sent.confirmed;
        let deadline = if is_waiting { next_status.min(next_confirm) } else { next_status };
        let is_news = |it: &Feedback| {
            it.closing || it.pings != sent.pings || (!is_waiting && it.confirmed > sent.confirmed)
        };
        if timeout_at(deadline, news.wait_for(is_news)).await.is_ok_and(|outcome| outcome.is_err()) {
            return Ok(());
        }
    }
}

fn put_status(out: &mut BytesMut, write: Lsn, flush: Lsn, wants_reply: bool) {
    out.put_u8(b'd');
    out.put_u32(38);
    out.put_u8(b'r');
    out.put_u64(write.0);
    out.put_u64(flush.0);
    out.put_u64(flush.0);
    out.put_i64(jiff::Timestamp::now().as_microsecond() - POSTGRES_EPOCH);
    out.put_u8(wants_reply.into());
}
