//! SIGTERM and SIGINT. The first asks for an orderly end; a second ends the process at once, which is safe too.

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Shutdown(watch::Receiver<bool>);

impl Shutdown {
    pub fn on_signals() -> Result<Self> {
        let listen = |kind| {
            signal(kind).map_err(|cause| {
                Error::unavailable(
                    format!("cannot listen for signals: {cause}"),
                    "raise the limit on open files",
                )
            })
        };
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let (ask, asked) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                if ask.send_replace(true) {
                    std::process::exit(0);
                }
            }
        });
        Ok(Self(asked))
    }

    pub fn is_asked(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn asked(&self) {
        let _ = self.0.clone().wait_for(|&asked| asked).await;
    }

    pub async fn unless_asked<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.asked() => None,
        }
    }
}
