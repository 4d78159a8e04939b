//! All integration tests, as one binary. Those that need servers start them through `testbed`.

mod postgres;
mod servers;
