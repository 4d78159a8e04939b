//! Lends an open stream to tokio-postgres, which authenticates and runs SQL but cannot ask for replication.
//!
//! The startup packet has gone out by then, so the library's own is dropped; it is always its first write.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

/// TCP or a Unix socket, with or without TLS.
pub type Io = Box<dyn Duplex>;

pub struct Lent {
    io: Io,
    /// The start of the server's first answer, which was read before the stream was lent.
    unread: Vec<u8>,
    startup_dropped: bool,
    binding: Option<Vec<u8>>,
    owner: Option<oneshot::Sender<Io>>,
}

impl Lent {
    /// The receiver gets the stream back when the borrower drops it.
    pub fn new(io: Io, unread: Vec<u8>, binding: Option<Vec<u8>>) -> (Self, oneshot::Receiver<Io>) {
        let (owner, returned) = oneshot::channel();
        (Self { io, unread, startup_dropped: false, binding, owner: Some(owner) }, returned)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.take() {
            let _ = owner.send(std::mem::replace(&mut self.io, Box::new(tokio::io::empty())));
        }
    }
}

impl AsyncRead for Lent {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(self.unread.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Lent {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.startup_dropped, true) {
            return Poll::Ready(Ok(buf.len()));
        }
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl TlsStream for Lent {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

/// A TLS connector for a stream whose encryption is already settled.
pub struct AsItIs;

impl TlsConnect<Lent> for AsItIs {
    type Stream = Lent;
    type Error = Infallible;
    type Future = Ready<Result<Lent, Infallible>>;

    fn connect(self, stream: Lent) -> Self::Future {
        ready(Ok(stream))
    }
}
