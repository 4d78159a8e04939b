/// Also replaces `malloc` for librdkafka, which allocates eleven times per event. glibc scatters those
/// allocations, and the cache misses then cost more than all of outboxd's own work.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    outboxd::cli::main()
}
