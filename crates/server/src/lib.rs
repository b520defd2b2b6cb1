//! The MCP and HTTP servers. They translate between a protocol and the library, and decide nothing.
//!
//! Internal to skillcell, with no promise of a stable API. `rmcp` is used in this crate alone.
//!
//! MCP 2026-07-28 has no requests from server to client, so a run never waits for its approval. It ends as
//! a pending request, the person is asked in whichever way the client allows, and the call is made again.
//! The cost is that an approved run is planned twice.
//!
//! An `async fn` is compiled in each crate that awaits it, with all that it awaits in turn. So the two entry points
//! box their futures, and the program does not compile the servers a second time.

mod http;
mod mcp;

pub use http::{Options, serve_http};
pub use mcp::serve_stdio;

/// A server that is going.
type Serving<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + 'a>>;
