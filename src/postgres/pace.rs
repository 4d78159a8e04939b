//! Paces reads during a backlog.
//!
//! The WAL sender makes one `send` per message. While the receive window is open each becomes a packet, which costs
//! it more than decoding does; once the window has closed they merge in its buffer. So on a short link the window is
//! kept small, and the reader naps whenever it has emptied it. A small window would cap a long link at one window
//! per round trip, so there the kernel sizes it and nobody naps.
//!
//! A nap must end before the sender's buffer is full. Linux sizes that buffer in segments, so each nap is scaled to
//! make the burst after it about [`BURST_SEGMENTS`] long: long on loopback, and short on Ethernet.

use std::{mem::MaybeUninit, time::Duration};

use socket2::Socket;
use tokio::time::{Instant, sleep_until};

const SHORTEST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(25);
const BURST_SEGMENTS: usize = 32;
const SMALLEST_BUFFER: usize = 32 << 10;
/// Linux caps the buffer that a process may ask for, by default not far above this.
const LARGEST_BUFFER: usize = 192 << 10;
/// More than one WAL sender produces, in bytes per microsecond.
const TOP_RATE: usize = 256;

pub struct Pace {
    socket: Socket,
    /// `None` on a link where naps do not pay.
    wanted_burst: Option<usize>,
    burst: usize,
    nap: Duration,
    /// Kept here so that a cancelled nap goes on instead of starting again.
    wake: Option<Instant>,
}

struct Link {
    round_trip: Duration,
    segment_bytes: usize,
}

impl Pace {
    pub fn new(socket: Socket) -> Self {
        let wanted_burst = link(&socket).and_then(|link| {
            let in_flight = link.round_trip.as_micros() as usize * TOP_RATE;
            let is_short = in_flight <= LARGEST_BUFFER
                && socket.set_recv_buffer_size(in_flight.max(SMALLEST_BUFFER)).is_ok();
            is_short.then_some(link.segment_bytes * BURST_SEGMENTS)
        });
        Self { socket, wanted_burst, burst: 0, nap: SHORTEST_NAP, wake: None }
    }

    pub fn has_read(&mut self, bytes: usize) {
        self.burst = self.burst.saturating_add(bytes);
    }

    /// Cancel-safe.
    pub async fn before_read(&mut self, is_behind: bool) {
        if let Some(wanted) = self.wanted_burst.filter(|_| self.wake.is_none() && is_behind && self.is_dry())
        {
            let scale = wanted as f32 / std::mem::take(&mut self.burst).max(1) as f32;
            self.nap = self.nap.mul_f32(scale.clamp(0.5, 1.5)).clamp(SHORTEST_NAP, LONGEST_NAP);
            self.wake = Some(Instant::now() + self.nap);
        }
        if let Some(wake) = self.wake {
            sleep_until(wake).await;
            self.wake = None;
        }
    }

    fn is_dry(&self) -> bool {
        self.socket.peek(&mut [MaybeUninit::uninit()]).is_err()
    }
}

/// `None` for a Unix socket, which has no packets to merge.
#[cfg(target_os = "linux")]
fn link(socket: &Socket) -> Option<Link> {
    use std::os::fd::AsRawFd;
    let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and any bytes are a valid `tcp_info`.
    let (status, info) = unsafe {
        let place = info.as_mut_ptr().cast();
        (
            libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut length),
            info.assume_init(),
        )
    };
    let round_trip = Duration::from_micros(info.tcpi_rtt.into());
    (status == 0).then_some(Link { round_trip, segment_bytes: info.tcpi_advmss as usize })
}

/// The pacing rests on how Linux buffers.
#[cfg(not(target_os = "linux"))]
fn link(_: &Socket) -> Option<Link> {
    None
}
