//! The options of the commands with which a person approves.

use clap::{Args, Subcommand};

use super::values;

// The options of `review`.
#[derive(Args)]
pub struct Review {
    /// As the hint shows it; without one, each that waits, the newest first
    pub id: Option<String>,
    /// Only print this file of the request's skill
    #[arg(long, value_name = "PATH", requires = "id")]
    pub file: Option<String>,
    /// If you answer always, let the grant expire after 30m, 12h or 90d
    #[arg(long, value_name = "TIME", value_parser = values::span)]
    pub expires_in: Option<u32>,
}

// The options of `approve`.
#[derive(Args)]
pub struct Approve {
    /// Their names or ids; each gets all that the options name
    #[arg(required_unless_present = "request")]
    pub skill: Vec<String>,
    /// Let the grant hold in every folder, not only the current one
    #[arg(long)]
    pub anywhere: bool,
    /// Let it reach api.example.com, '*.example.com', 10.0.0.0/8 or '*', with an optional :PORT; repeatable
    #[arg(long, value_name = "HOST")]
    pub host: Vec<String>,
    /// Give it this secret; repeatable
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
    /// Open each TCP port that it listens on, on your loopback
    #[arg(long)]
    pub publish: bool,
    /// Let it read this folder or file; repeatable
    #[arg(long, value_name = "DIR")]
    pub read: Vec<String>,
    /// Let it read and write this folder or file; repeatable
    #[arg(long, value_name = "DIR")]
    pub write: Vec<String>,
    /// Let the grant expire after 30m, 12h or 90d
    #[arg(long, value_name = "TIME", value_parser = values::span, conflicts_with = "once")]
    pub expires_in: Option<u32>,
    /// Approve this pending request unseen; `review` shows it first
    #[arg(long, value_name = "ID", conflicts_with_all = ["skill", "anywhere", "host", "secret", "publish", "read", "write"])]
    pub request: Option<String>,
    /// Approve that exact request for one run, and store no grant
    #[arg(long, requires = "request", conflicts_with = "skill")]
    pub once: bool,
}

// The commands under `approvals`.
#[derive(Subcommand)]
pub enum Approvals {
    /// List grants and pending requests
    List,
    /// Remove a skill's grants and pending requests
    Revoke {
        /// Its name or id
        #[arg(required_unless_present = "no_skill")]
        skill: Option<String>,
        /// Remove those for commands with no skill
        #[arg(long, conflicts_with = "skill")]
        no_skill: bool,
    },
}

// The options of `console`.
#[derive(Args)]
pub struct Console {
    /// Only print its address, and start no browser
    #[arg(long)]
    pub no_open: bool,
    /// Listen on this port of the loopback; 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub port: u16,
}
