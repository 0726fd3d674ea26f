//! The memory allocator on Linux.
//!
//! Nothing here may depend on settings at build time, such as those in a `.cargo/config.toml`, since
//! `cargo install --git` ignores them.

/// A call makes hundreds of small allocations, and frees many of them on another thread, which jemalloc does well.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Turns transparent huge pages off for this process. Many systems give them to every process, and a busy node then
/// holds about 15 MB more, since a 2 MB page stays in memory while any part of it is in use.
pub(crate) fn avoid_huge_pages() {
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::debug!(%error, "transparent huge pages cannot be turned off");
    }
}
