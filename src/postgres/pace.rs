//! Paces reads during a backlog.
//!
//! The WAL sender makes one `send` per message. While the receive window is open each becomes a packet, which costs
//! it more than decoding does; once the window has closed they merge in its buffer. So on a short link the window is
//! kept small, and the reader naps whenever it has emptied it. A small window would cap a long link at one window
//! per round trip, so there the kernel sizes it and nobody naps.

use std::{mem::MaybeUninit, time::Duration};

use socket2::Socket;
use tokio::time::{Instant, sleep_until};

const NAP: Duration = Duration::from_millis(2);
const SMALLEST_BUFFER: usize = 32 << 10;
/// Linux caps the buffer that a process may ask for, by default not far above this.
const LARGEST_BUFFER: usize = 192 << 10;
/// More than one WAL sender produces, in bytes per microsecond.
const TOP_RATE: usize = 256;

pub struct Pace {
    socket: Socket,
    naps: bool,
    /// Kept here so that a cancelled nap goes on instead of starting again.
    wake: Option<Instant>,
}

impl Pace {
    pub fn new(socket: Socket) -> Self {
        let in_flight = round_trip(&socket).map_or(0, |time| time.as_micros() as usize * TOP_RATE);
        let naps = in_flight <= LARGEST_BUFFER
            && socket.set_recv_buffer_size(in_flight.max(SMALLEST_BUFFER)).is_ok();
        Self { socket, naps, wake: None }
    }

    /// Cancel-safe.
    pub async fn before_read(&mut self, is_behind: bool) {
        if self.wake.is_none() && self.naps && is_behind && self.is_dry() {
            self.wake = Some(Instant::now() + NAP);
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

/// The kernel's estimate; `None` for a Unix socket.
#[cfg(target_os = "linux")]
fn round_trip(socket: &Socket) -> Option<Duration> {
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
    (status == 0).then(|| Duration::from_micros(info.tcpi_rtt.into()))
}

/// Elsewhere only loopback is known to be near.
#[cfg(not(target_os = "linux"))]
fn round_trip(socket: &Socket) -> Option<Duration> {
    let is_near = socket.peer_addr().ok()?.as_socket()?.ip().is_loopback();
    Some(if is_near { Duration::ZERO } else { Duration::from_secs(1) })
}
