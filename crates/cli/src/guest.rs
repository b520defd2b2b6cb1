//! `guest`, which a backend starts inside a remote sandbox. It has no configuration, home or state, and is outside the
//! grammar so that no shell offers it.

use std::time::Duration;

use clap::Parser;

// The options of `guest`.
#[derive(Parser)]
struct Guest {
    #[arg(long)]
    keep: Option<u32>,
    #[arg(long, default_value_t = 0)]
    unused: u32,
    #[arg(long)]
    numbered: bool,
}

/// Returns only for another command.
pub fn serve_if_asked() {
    let words = || std::env::args_os().skip(1);
    if words().next().is_some_and(|word| word == "guest") {
        let Guest { keep, unused, numbered } = Guest::parse_from(words());
        let seconds = |count: u32| Duration::from_secs(count.into());
        let served = skillcell_backends::guest::main(keep.map(seconds), seconds(unused), numbered);
        std::process::exit(served.inspect_err(|cause| eprintln!("{cause}")).is_err().into());
    }
}
