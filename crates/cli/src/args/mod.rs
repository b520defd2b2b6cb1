//! The grammar of the command line. A doc comment here becomes help text, so other comments are plain ones.

mod agents;
mod approval;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
use skillcell_agents::Client;

pub use self::agents::{Connection, FromHook};
pub use self::approval::{Approvals, Approve, Console, Review};

/// Runs Agent Skills in a sandbox, with their dependencies, after one approval.
#[derive(Parser)]
#[command(name = "skillcell", version, max_term_width = 100)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

const GLOBAL_HEADING: &str = "Options of every command";

impl Cli {
    /// `words` starts with the program's own name.
    pub fn read(words: &[OsString]) -> Result<Self, clap::Error> {
        // After a script's name, `--help` is the script's.
        let without_help = || Self::grammar().mut_subcommand("run", |run| run.disable_help_flag(true));
        let matches = Self::grammar()
            .try_get_matches_from(words)
            .or_else(|error| without_help().try_get_matches_from(words).map_err(|_| error))?;
        let mut cli = Self::from_arg_matches(&matches)?;
        let levels = std::iter::successors(Some(&matches), |matches| Some(matches.subcommand()?.1));
        cli.global.skills =
            levels.filter_map(|matches| matches.get_many("skills")).flatten().cloned().collect();
        Ok(cli)
    }

    /// Each level has a `--skills` of its own: as a global option, one after the command would replace those before it.
    pub fn grammar() -> clap::Command {
        fn with_skills(command: clap::Command) -> clap::Command {
            let skills = Arg::new("skills")
                .long("skills")
                .value_name("DIR")
                .action(ArgAction::Append)
                .value_parser(value_parser!(PathBuf));
            let help = "Search this folder for skills, and none of the usual ones; repeatable";
            command.arg(skills.help(help).help_heading(GLOBAL_HEADING)).mut_subcommands(with_skills)
        }
        with_skills(Self::command())
    }
}

// The options that every command takes.
#[derive(Args)]
#[command(next_help_heading = GLOBAL_HEADING)]
pub struct Global {
    #[arg(skip)]
    pub skills: Vec<PathBuf>,
    /// Read this file in place of your skillcell.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The kind of sandbox: local, container, kubernetes, e2b or disabled
    #[arg(long, global = true, value_name = "NAME")]
    pub backend: Option<String>,
    /// Print exactly one JSON object, errors included
    #[arg(long, global = true)]
    pub json: bool,
}

impl Global {
    /// The options with which another process, in any folder, has the same skills and settings.
    pub fn repeated(&self) -> Vec<OsString> {
        let path = |name: &str, path: &PathBuf| {
            let base = if path.starts_with("~") { Ok(PathBuf::new()) } else { std::env::current_dir() };
            OsString::from_iter([name.as_ref(), base.unwrap_or_default().join(path).as_os_str()])
        };
        let skills = self.skills.iter().map(|folder| path("--skills=", folder));
        let config = self.config.iter().map(|file| path("--config=", file));
        skills
            .chain(config)
            .chain(self.backend.iter().map(|name| format!("--backend={name}").into()))
            .collect()
    }
}

// Only the arguments of the command that is given are built.
// The program's commands.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List every skill, and every file that was skipped
    List,
    /// Find skills for a task, the best first
    Search {
        /// Words that describe the task
        #[arg(required = true)]
        query: Vec<String>,
        /// How many to show
        #[arg(long, value_name = "N", default_value_t = 10)]
        limit: usize,
    },
    /// Print the <available_skills> block for a model's prompt
    Prompt {
        /// The most characters to print; skills that do not fit are left out and counted
        #[arg(long, value_name = "CHARS")]
        budget: Option<usize>,
    },
    /// Show a skill's instructions and files
    Show {
        /// Its name or id
        skill: String,
    },
    /// Print one file of a skill
    Read {
        /// Its name or id
        skill: String,
        /// From the skill's folder, as `show` lists it
        path: String,
        /// Start this many bytes in
        #[arg(long, value_name = "N", default_value_t = 0)]
        offset: u64,
    },
    /// Say what a skill needs and what is missing; installs and runs nothing
    Check {
        /// Its name or id
        skill: String,
    },
    /// Install the packages and programs of skills ahead of time
    Prepare {
        /// Their names or ids
        #[arg(required = true, value_name = "SKILL")]
        names: Vec<String>,
        /// Approve it this once, without being asked
        #[arg(long, short)]
        yes: bool,
    },
    /// Run a script in a sandbox
    #[command(after_help = RUN_HELP)]
    Run {
        /// Its name or id
        skill: String,
        /// Its path in the skill, or /workspace/PATH for one of your own
        script: String,
        #[command(flatten)]
        options: RunOptions,
        /// For the script. Put `--` first if one looks like an option of ours
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run any command in a sandbox
    #[command(after_help = RUN_HELP, override_usage = EXEC_USAGE)]
    Exec {
        /// Give it this skill's files and environment
        #[arg(long)]
        skill: Option<String>,
        /// A line for Bash
        #[arg(short = 'c', value_name = "LINE", conflicts_with = "program", allow_hyphen_values = true)]
        line: Option<String>,
        #[command(flatten)]
        options: RunOptions,
        #[command(flatten)]
        hook: FromHook,
        /// A program and its arguments, with no shell
        #[arg(trailing_var_arg = true, required_unless_present = "line")]
        program: Vec<String>,
    },
    /// List the cells: the sandboxes that runs with --keep have left going
    Ps {
        /// Show this one in full, with the latest output of its processes
        id: Option<String>,
    },
    /// End a cell, with its processes and /tmp
    #[command(override_usage = "skillcell stop [OPTIONS] <ID>...\n       skillcell stop [OPTIONS] --all")]
    Stop {
        /// As `ps` shows it
        #[arg(required_unless_present = "all", value_name = "ID")]
        ids: Vec<String>,
        /// End every cell
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
    /// Hold one cell for the command that started this process.
    #[command(hide = true)]
    Hold,
    /// Read a pending request, with its script and what has changed, and answer it
    Review(Review),
    /// Store a grant for skills as they are now, or approve a pending request
    Approve(Approve),
    /// Say no to a pending request
    Decline {
        /// As the hint or `approvals list` shows it
        id: String,
        /// What to tell whoever asked
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Open the web console: requests, skills, runs, grants and the audit trail
    Console(Console),
    /// List or revoke grants
    #[command(subcommand)]
    Approvals(Approvals),
    /// Store, list or remove API keys and other secrets
    #[command(subcommand)]
    Secret(Secret),
    /// Show the audit trail: every decision and run
    Log(Log),
    /// Workspaces that skillcell keeps across runs
    #[command(subcommand)]
    Session(Session),
    /// Install skills into the project's .agents/skills, and pin them in skillcell.lock
    #[command(after_help = ADD_HELP)]
    Add(Add),
    /// Install what skillcell.lock pins
    Sync {
        /// Fail if the lock is missing or would have to change
        #[arg(long)]
        frozen: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Bring installed skills to what their sources have now, and show what changes
    Update {
        /// All of them, if none is named
        #[arg(value_name = "SKILL")]
        names: Vec<String>,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Remove installed skills, from the lock too
    Remove {
        /// Their names
        #[arg(required = true, value_name = "SKILL")]
        names: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Check that the installed skills are as skillcell.lock pins them
    Verify {
        /// Check your own ~/.agents/skills
        #[arg(long, short)]
        global: bool,
    },
    /// Start a skill, in a new folder of that name
    New {
        /// In lower case, with hyphens; it may be a path
        #[arg(value_name = "NAME")]
        folder: PathBuf,
    },
    /// Check skills against the standard, and for dead links, broken scripts and undeclared packages
    Validate {
        /// A skill's folder, or a folder with skills in it
        #[arg(default_value = ".", value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Make the repairs that change no meaning
        #[arg(long)]
        fix: bool,
    },
    /// Write a skill as a reproducible zip
    Pack {
        /// Its folder or name
        skill: String,
        /// In place of NAME.zip
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print the script that completes commands in a shell
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder.
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Add skillcell to a coding agent: its MCP server, a hook on the agent's shell, and rules
    Connect(Connection),
    /// Take out of a coding agent what `connect` added
    Disconnect(Connection),
    /// For a connected agent to call: send a shell command that starts a skill's code to the sandbox
    Hook {
        /// Whose event is on standard input: claude-code, codex, gemini, cursor or vscode
        client: Client,
    },
    /// Serve the skills to an agent, over MCP on standard input and output
    Mcp(Mcp),
    /// Serve the HTTP API and MCP over HTTP, for many tenants
    Serve(Serve),
    /// Make, list or revoke the server's tokens
    #[command(subcommand)]
    Token(Token),
    /// Build the image of remote sandboxes
    #[command(subcommand)]
    Image(Image),
    /// Say what this machine can enforce and run
    Doctor,
    /// Free disk space; what is in use stays
    Gc {
        /// Also remove the environments of current skills, and idle remote sandboxes
        #[arg(long)]
        all: bool,
    },
}

const EXEC_USAGE: &str =
    "skillcell exec [OPTIONS] -c <LINE>\n       skillcell exec [OPTIONS] -- <PROGRAM>...";
const RUN_HELP: &str = "Exit codes: the script's own; 124 time-out; 125 skillcell's error; 126 denied or approval required; 130 interrupted; 137 limit exceeded.";

// The options that `run` and `exec` share.
#[derive(Args, Clone)]
pub struct RunOptions {
    /// Work in this folder, not the current one
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Work in this session's managed workspace
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Put a file or folder in $SKILL_INPUT_DIR, read-only; repeatable
    #[arg(long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    /// Start in this folder of the workspace, or in '$SKILL_DIR'
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<String>,
    /// Stop it after this long; installing packages does not count
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u32>,
    /// Stop it if all its processes together use more memory
    #[arg(long, value_name = "MIB")]
    pub memory: Option<u32>,
    /// Set a variable; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    /// Add a package or program, such as six==1.16.0, npm:is-number, program:pandoc or conda:typst; repeatable
    #[arg(long, value_name = "PACKAGE")]
    pub with: Vec<String>,
    /// Run it in a cell, where processes, /tmp and servers last for later runs with --keep
    #[arg(long)]
    pub keep: bool,
    /// Approve this one run, packages included, without being asked; opens no host or secret
    #[arg(long, short)]
    pub yes: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

// The options of `mcp`.
#[derive(Args)]
pub struct Mcp {
    /// Offer this skill, and no others; repeatable
    #[arg(long)]
    pub skill: Vec<String>,
    /// Offer only the tools that find and read skills
    #[arg(long)]
    pub no_exec: bool,
    /// Work in this folder, not the current one
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Work in this session's managed workspace
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Run in cells unless a call says otherwise, so that processes and /tmp last between calls
    #[arg(long)]
    pub keep: bool,
    /// Do not list the skills that this client lists by itself, and find skills from the workspace
    #[arg(long, value_name = "NAME")]
    pub client: Option<Client>,
    /// How long a call waits for a run before it returns `running`
    #[arg(long, value_name = "SECONDS", default_value_t = skillcell::internal::WAIT.as_secs() as u32)]
    pub wait: u32,
}

// The commands under `session`.
#[derive(Subcommand)]
pub enum Session {
    /// Start a session, and print its id
    New,
    /// List the sessions
    List,
    /// Copy files or folders into a session's workspace
    Put {
        /// As `session new` printed it
        id: String,
        /// What to copy
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Put them in this folder of the workspace; `input` is read-only for scripts
        #[arg(long, value_name = "DIR", default_value = ".")]
        to: PathBuf,
    },
    /// List the files in a session's workspace
    Files {
        /// As `session new` printed it
        id: String,
    },
    /// Print a file of a session's workspace
    Get {
        /// As `session new` printed it
        id: String,
        /// From the workspace, as `session files` lists it
        path: String,
        /// Write it to this file
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Remove a session, with its files and cells
    Rm {
        /// As `session new` printed it
        id: String,
    },
}

// The commands under `secret`.
#[derive(Subcommand)]
pub enum Secret {
    /// Store a secret; its value comes from standard input or a hidden prompt
    Set {
        /// The variable in which scripts look for it
        name: String,
        /// Keep this value for one skill
        #[arg(long)]
        skill: Option<String>,
        /// Keep it out of the sandbox, and put it only into requests to this host; repeatable
        #[arg(long, value_name = "HOST")]
        host: Vec<String>,
        /// Drop the hosts that it is bound to; otherwise a new value keeps them
        #[arg(long, conflicts_with = "host")]
        unbound: bool,
        /// Caught here so that no usage error repeats it.
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// List the secrets, without their values
    List,
    /// Remove a secret
    Rm {
        /// As `secret list` shows it
        name: String,
        /// The skill that it is kept for
        #[arg(long)]
        skill: Option<String>,
    },
}

// The options of `log`.
#[derive(Args)]
pub struct Log {
    /// Check that no event has been changed or removed
    #[arg(long, conflicts_with_all = ["skill", "user", "run", "kind", "status", "since", "limit"])]
    pub verify: bool,
    /// That of a server's tenant, not your own
    #[arg(long)]
    pub tenant: Option<String>,
    /// Only events of this skill
    #[arg(long)]
    pub skill: Option<String>,
    /// Only what this user of a server's tenant did or asked for
    #[arg(long)]
    pub user: Option<String>,
    /// Only events of this run, in full
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
    /// Only events of this kind, such as run_ended, run_denied or approved
    #[arg(long, value_parser = values::named::<skillcell::AuditEventKind>)]
    pub kind: Option<skillcell::AuditEventKind>,
    /// Only runs that ended like this
    #[arg(long, value_parser = ["success", "nonzero_exit", "timeout", "limit_exceeded", "cancelled", "denied", "approval_required", "error"])]
    pub status: Option<String>,
    /// Only events since then: 30m, 12h, 7d, 2026-01-31 or 2026-01-31T08:00Z
    #[arg(long, value_name = "WHEN", value_parser = values::moment)]
    pub since: Option<i64>,
    /// Only the latest; 0 is all
    #[arg(long, value_name = "N", default_value_t = 200)]
    pub limit: u32,
}

const ADD_HELP: &str = "Sources:
  owner/repo[/PATH][@REF]                    on GitHub
  https://github.com/owner/repo/tree/REF/PATH
  URL[#REF]                                  any git repository: https, ssh or file
  ./folder, skill.zip, .skill, .tar.gz       here or at a URL
  https://example.com                        a site with /.well-known/agent-skills/index.json";

// The options of `add`.
#[derive(Args)]
pub struct Add {
    /// One of the sources below
    pub source: String,
    /// Take this skill, of a source that has several; repeatable
    #[arg(long, short)]
    pub skill: Vec<String>,
    /// Take every skill
    #[arg(long, conflicts_with = "skill")]
    pub all: bool,
    /// Only list the skills that it has
    #[arg(long, conflicts_with_all = ["skill", "all"])]
    pub list: bool,
    /// At this branch, tag or commit
    #[arg(long = "ref", value_name = "REF")]
    pub reference: Option<String>,
    /// Look only in this folder of the source
    #[arg(long, value_name = "DIR")]
    pub path: Option<String>,
    #[command(flatten)]
    pub place: Place,
}

// The options that say where skills are installed, and whether edited ones are replaced.
#[derive(Args, Default)]
pub struct Place {
    /// Use your own ~/.agents/skills, not the project's
    #[arg(long, short)]
    pub global: bool,
    /// Go ahead despite local edits; a copy of them is kept
    #[arg(long)]
    pub force: bool,
}

// The options of `serve`.
#[derive(Args)]
pub struct Serve {
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8750")]
    pub listen: String,
    /// Also answer to this name, besides localhost and addresses; repeatable
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// Also take requests with this Origin header; repeatable
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
    /// How long runs get to end at shutdown
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    pub grace: u32,
    /// For the Python package: serve only the parent process, with the user's own state, and end with it.
    #[arg(long, hide = true)]
    pub private: bool,
    /// With --private, work in this folder.
    #[arg(long, hide = true, requires = "private", value_name = "DIR")]
    pub workspace: Option<PathBuf>,
}

// The commands under `image`.
#[derive(Subcommand)]
pub enum Image {
    /// Build it on the container engine
    Build {
        /// Start from this Debian or Ubuntu image
        #[arg(long, value_name = "IMAGE")]
        base: Option<String>,
        /// Add these packages of that system's, separated by commas
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        packages: Vec<String>,
        /// Compile the program from this checkout, on the engine
        #[arg(long, value_name = "DIR")]
        source: Option<PathBuf>,
        /// Use this Linux build of the same version; by default, on Linux, this program
        #[arg(long, value_name = "FILE", conflicts_with = "source")]
        program: Option<PathBuf>,
        /// Name it this, and not as `image` under [container]
        #[arg(long, value_name = "NAME")]
        tag: Option<String>,
    },
}

// The commands under `token`.
#[derive(Subcommand)]
pub enum Token {
    /// Make a token, and print it this once
    Create {
        /// Tenants share nothing but the operator's skills; one needs no set-up
        #[arg(long)]
        tenant: Option<String>,
        /// An operator's token has no tenant, and only reads the metrics
        #[arg(long, value_parser = values::named::<skillcell::internal::Role>, value_name = "run|approve|admin|operator")]
        role: skillcell::internal::Role,
        /// Whose sessions, runs and secrets it reaches
        #[arg(long, default_value = "default")]
        user: String,
        /// Let it expire after 30m, 12h or 90d
        #[arg(long, value_name = "TIME", value_parser = values::span)]
        expires_in: Option<u32>,
    },
    /// List the tokens, without their secrets
    List,
    /// Revoke a token
    Revoke {
        /// As `token list` shows it
        id: String,
    },
}
