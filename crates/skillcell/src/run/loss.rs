//! Says what a run seems to have made or started that the user will not find, and how to have it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{HOME, Leftovers, MADE_UP_ADDRESS};

use super::Executor;
use crate::approval::Authorized;
use crate::hints;
use crate::records::{Access, Port, RunResult};
use crate::text::some_of;

const MAX_NAMED: usize = 3;
const MAX_NAME_BYTES: usize = 300;
/// What interpreters and programs write to a home for themselves, whatever the job is.
const HOUSEKEEPING: &str = "
    .npm .bun .deno .yarn .node-gyp .cargo .conda .dbus .dotnet .fontconfig .gradle .ipython .java .jupyter .keras .m2 .nuget
    .pki .rnd .texlive .lesshst .wget-hsts .viminfo .python_history .bash_history .sqlite_history .ssh/known_hosts
    .config/asciinema .config/astro .config/chromium .config/configstore .config/dconf .config/fontconfig .config/go .config/google-chrome
    .config/inkscape .config/libreoffice .config/matplotlib .config/nextjs .config/OpenSCAD .config/pdfcpu
    .config/pulse .config/uv
    .local/share/NuGet .local/share/pki .local/share/pnpm .local/share/powershell .local/share/recently-used
    .local/share/uv .local/state/gh .local/state/pnpm";
/// Helpers that a program starts for itself and does not wait for. The kernel keeps 15 bytes of a name.
const HELPERS: [&str; 9] = [
    "chrome",
    "chromium",
    "headless_shell",
    "dbus-",
    "dirmngr",
    "esbuild",
    "gpg-agent",
    "keyboxd",
    "VBCSCompiler",
];

/// One run that has ended, with what went with its sandbox.
pub(super) struct Losses<'a> {
    pub executor: &'a Executor,
    pub authorized: &'a Authorized<'a>,
    pub leftovers: &'a Leftovers,
    pub result: &'a RunResult,
    /// For a run in a cell, the ports that no earlier result has had.
    pub new_ports: Option<&'a [u16]>,
}

impl Losses<'_> {
    /// The script chose the names in them, so they still have to be masked.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.moved_ports());
        notes.extend(
            [
                self.processes(),
                self.closed_ports(),
                self.home(),
                self.missed_in_home(),
                self.tmp(),
                self.addresses(),
                self.refused_change(),
            ]
            .into_iter()
            .flatten(),
        );
        notes
    }

    fn has_printed(&self, text: &str) -> bool {
        [&self.result.stdout, &self.result.stderr].into_iter().flatten().any(|output| output.contains(text))
    }

    fn left_running(&self) -> Vec<&String> {
        let is_helper = |name: &&String| HELPERS.iter().any(|helper| name.starts_with(helper));
        self.leftovers.processes.iter().filter(|name| !is_helper(name)).collect()
    }

    fn processes(&self) -> Option<String> {
        self.result.exit_code?;
        let names = named(self.left_running(), "")?;
        // If it was asked for, another note says why it was ignored.
        let advice = if self.authorized.plan().job.keep {
            ""
        } else {
            " To have it in later runs, give them all `--keep` (as a tool: `keep`)."
        };
        Some(format!("What was still running when the command exited was ended with it: {names}.{advice}"))
    }

    fn ports(&self) -> impl Iterator<Item = &Port> {
        self.result.ports.iter().filter(|port| self.new_ports.is_none_or(|new| new.contains(&port.port)))
    }

    fn moved_ports(&self) -> impl Iterator<Item = String> {
        let moved = |Port { port, url }: &Port| match url {
            Some(url) if url.ends_with(&format!(":{port}")) => None,
            Some(url) => {
                Some(format!("Port {port} was not free on this machine, so it was published at {url}."))
            }
            None if self.authorized.access().local.publish => Some(format!(
                "Port {port} was not published: no port was free to which a bound secret cannot be sent."
            )),
            None => None,
        };
        self.ports().filter_map(moved).take(MAX_NAMED)
    }

    /// A port that a run uses within itself, and never speaks of, is no loss.
    fn closed_ports(&self) -> Option<String> {
        if self.authorized.access().local.publish {
            return None;
        }
        let was_serving =
            self.new_ports.is_some() || self.result.exit_code.is_none() || !self.left_running().is_empty();
        let ports = self.ports().map(|port| port.port.to_string());
        let ports = Vec::from_iter(ports.filter(|port| was_serving || self.has_printed(&format!(":{port}"))));
        let (ports, way) = (named(&ports, "")?, self.way_to(&Access::default().publish()));
        Some(match self.new_ports {
            Some(_) => format!("It listens on {ports}, which nothing outside its cell can reach.{way}"),
            None => format!("It listened on {ports}, which nothing outside its sandbox could reach.{way}"),
        })
    }

    fn home(&self) -> Option<String> {
        let is_housekeeping =
            |file: &&String| HOUSEKEEPING.split_whitespace().any(|start| file.starts_with(start));
        let files = Vec::from_iter(self.leftovers.home.iter().filter(|file| !is_housekeeping(file)));
        let names = named(files.iter().copied(), "~/")?;
        let places = self.places_to_suggest(files.iter().map(|file| file.as_str()));
        let mut way = self.way_to(&places.iter().fold(Access::default(), Access::write));
        if !way.is_empty() && files.iter().any(|file| places.contains(&Path::new("~").join(file))) {
            way += " A file has to exist before it is granted.";
        }
        Some(format!("It wrote {names} to a home that is thrown away, not to the user's.{way}"))
    }

    /// It does not look whether the user has such a file, which would tell the script.
    fn missed_in_home(&self) -> Option<String> {
        let home = self.executor.host.home.as_ref()?.to_str()?;
        let complaints = self.result.stderr.as_deref()?.lines().rev().take(40);
        let complaints = complaints.filter(|line| line.contains("No such file") || line.contains("ENOENT"));
        let words = complaints.flat_map(|line| line.split([' ', ':', ',', '\'', '"']));
        let is_visible =
            |word: &str| self.result.workspace.iter().any(|workspace| word.starts_with(workspace));
        let files = words
            .filter(|word| !is_visible(word))
            .filter_map(|word| word.strip_prefix(HOME).or(word.strip_prefix(home))?.strip_prefix('/'));
        let wanted = self.places_to_suggest(files).iter().fold(Access::default(), Access::read);
        let way = self.way_to(&wanted);
        let has_folders = self.authorized.access().local.paths().next().is_some();
        (self.result.exit_code? != 0 && !has_folders && !way.is_empty())
            .then(|| format!("It looked for a file in the user's home, which a sandbox does not see.{way}"))
    }

    /// For these files in the home, each with `~`. A script must not make us suggest the user's keys or start-up files.
    fn places_to_suggest<'f>(&self, files: impl Iterator<Item = &'f str>) -> Vec<PathBuf> {
        let Some(home) = &self.executor.host.home else { return Vec::new() };
        let is_plain = |file: &&str| {
            file.len() <= MAX_NAME_BYTES && !file.split('/').any(|name| matches!(name, "" | "." | ".."))
        };
        let places = BTreeSet::from_iter(files.filter(is_plain).map(|file| place_of(Path::new(file))));
        let is_ordinary =
            |place: &PathBuf| self.executor.planner.surroundings().shield_over(&home.join(place)).is_none();
        places
            .into_iter()
            .take(MAX_NAMED)
            .filter(is_ordinary)
            .map(|place| Path::new("~").join(place))
            .collect()
    }

    /// Scratch files are no loss, so this names only those that the command or its output does.
    fn tmp(&self) -> Option<String> {
        let is_spoken_of = |file: &&String| {
            let path = format!("/tmp/{}", file.split('/').next().unwrap_or_default());
            self.result.stdout.iter().chain(&self.result.args).any(|text| text.contains(&path))
        };
        let names = named(self.leftovers.tmp.iter().filter(is_spoken_of), "/tmp/")?;
        Some(format!(
            "It left {names} in a /tmp that is thrown away. To have it later, write it to the workspace, or give the runs `--keep` (as a tool: `keep`)."
        ))
    }

    fn refused_change(&self) -> Option<String> {
        let cause = self.leftovers.refused.as_ref()?;
        Some(format!("Not all that its cell's processes wrote between runs could be kept: {cause:.300}."))
    }

    fn addresses(&self) -> Option<String> {
        self.has_printed(&MADE_UP_ADDRESS.to_string()).then(|| {
            format!("Addresses from {MADE_UP_ADDRESS} up are made up. In a sandbox every name has one, whether or not it exists.")
        })
    }

    /// A sentence after a space, or nothing if no grant can give it.
    fn way_to(&self, access: &Access) -> String {
        let plan = self.authorized.plan();
        match &plan.bundle {
            Some(bundle) if !plan.who.is_member() && !access.local.is_empty() => {
                let grant =
                    hints::grant(&self.executor.host, &plan.who, &bundle.skill, plan.own_folder(), access);
                format!(" The user can allow that with {grant}.")
            }
            _ => String::new(),
        }
    }
}

/// `None` if there are no names.
fn named<'a>(names: impl IntoIterator<Item = &'a String>, start: &str) -> Option<String> {
    let names = names.into_iter().filter(|name| name.len() <= MAX_NAME_BYTES);
    let names = Vec::from_iter(BTreeSet::from_iter(names.map(|name| format!("{start}{name}"))));
    (!names.is_empty()).then(|| some_of(&names, MAX_NAMED))
}

/// The folder of one tool's own that a file in the home belongs to, or the file if it is in no such folder.
fn place_of(file: &Path) -> PathBuf {
    let shared = [
        ".local/share",
        ".local/state",
        ".local",
        ".config",
        "Desktop",
        "Documents",
        "Downloads",
        "Pictures",
    ]
    .into_iter()
    .find(|shared| file.starts_with(shared));
    file.iter().take(shared.map_or(0, |shared| shared.split('/').count()) + 1).collect()
}
