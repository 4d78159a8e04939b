//! Named points at which tests kill the process. Release builds have none.

/// With `OUTBOXD_CRASH_AT=name:n`, dies as by SIGKILL the nth time that `name` is reached.
#[cfg(debug_assertions)]
pub fn point(name: &str) {
    use std::sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    };

    static PLAN: LazyLock<Option<(String, AtomicU32)>> = LazyLock::new(|| {
        let plan = std::env::var("OUTBOXD_CRASH_AT").ok()?;
        let (name, nth) = plan.split_once(':')?;
        Some((name.to_owned(), AtomicU32::new(nth.parse().ok()?)))
    });
    if PLAN
        .as_ref()
        .is_some_and(|(planned, left)| planned == name && left.fetch_sub(1, Ordering::Relaxed) == 1)
    {
        // SAFETY: raising a signal touches no memory.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

#[cfg(not(debug_assertions))]
pub fn point(_name: &str) {}
