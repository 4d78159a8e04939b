//! Spreads independent work over the machine's cores.

use std::{num::NonZero, thread};

/// Fewer items than this are not worth a thread.
const LEAST_PER_THREAD: usize = 16;
/// As much as the main thread has, so that a limit on nesting means the same on both.
const STACK_BYTES: usize = 8 << 20;

/// The results, in the order of `items`.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut shares = items.chunks(items.len().div_ceil(cores).max(LEAST_PER_THREAD));
    let (own, run) =
        (shares.next().unwrap_or_default(), |share: &'a [T]| share.iter().map(&work).collect::<Vec<R>>());
    thread::scope(|scope| {
        let spawn =
            |share| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || run(share));
        let others: Vec<_> = shares.map(|share| (share, spawn(share))).collect();
        let mut results = run(own);
        for (share, thread) in others {
            results.extend(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => run(share),
            });
        }
        results
    })
}
