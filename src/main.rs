/// Also replaces `malloc` for librdkafka, which allocates eleven times per event. glibc scatters those
/// allocations, and the cache misses then cost more than all of outboxd's own work.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // A bundled OpenSSL does not know where this system keeps its authorities.
    if cfg!(feature = "vendored")
        && std::env::var_os("SSL_CERT_FILE").is_none()
        && let Some(bundle) = openssl_probe::probe().cert_file
    {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("SSL_CERT_FILE", bundle) };
    }
    outboxd::cli::main()
}
