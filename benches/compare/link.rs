//! A network link with a fixed delay and no loss, between two TUN devices. The kernel need not have netem.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Arguments {
    round_trip_ms: u64,
    near: String,
    far: String,
}

/// Runs until it is killed.
pub fn carry(arguments: &Arguments) -> io::Result<()> {
    let one_way = Duration::from_millis(arguments.round_trip_ms) / 2;
    let (near, far) = (&attach(&arguments.near)?, &attach(&arguments.far)?);
    thread::scope(|scope| {
        for (mut from, mut to) in [(near, far), (far, near)] {
            let (wire, arrivals) = mpsc::channel();
            scope.spawn(move || {
                let mut packet = [0; 1 << 16];
                while let Ok(length) = from.read(&mut packet) {
                    wire.send((Instant::now() + one_way, packet[..length].to_vec())).unwrap();
                }
            });
            scope.spawn(move || {
                for (due, packet) in arrivals {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    // A device that is not up yet refuses packets.
                    let _ = to.write(&packet);
                }
            });
        }
    });
    Ok(())
}

fn attach(name: &str) -> io::Result<File> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: all zeroes are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
    // SAFETY: this call reads and writes one `ifreq`.
    match unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request) } {
        0 => Ok(device),
        _ => Err(io::Error::last_os_error()),
    }
}
