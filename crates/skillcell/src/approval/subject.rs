//! A plan as approval sees it.

use std::path::Path;

use skillcell_format::RelPath;

use crate::bundle::Bundle;
use crate::catalog::Skill;
use crate::config::SkillSettings;
use crate::needs::Demand;
use crate::plan::{Action, Job, Plan, Target};
use crate::principal::Principal;
use crate::records::{Access, ApprovalRequest, INSIDE, LocalAccess, Origin};
use crate::runner::Runner;
use crate::snapshot::Snapshot;
use crate::store::Script;
use crate::text::{exact_text, hash};

/// How many words of a command are looked for as files.
const MAX_NAMED_SCRIPTS: usize = 16;

/// What a run starts, as far as rules tell.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Started {
    Script(RelPath),
    Anything,
    Nothing,
}

/// What the configuration gives a skill. Trust never follows a bare name, so that is nothing unless the skill is from a
/// root that the user chose.
pub(crate) fn standing_grant(skill: &Skill, settings: &SkillSettings, who: &Principal) -> Access {
    if skill.origin != Origin::User {
        return Access::default();
    }
    let local = if who.is_member() { LocalAccess::default() } else { settings.local_access() };
    Access { local, ..Access::of(&settings.hosts, &settings.secrets) }
}

impl Plan {
    pub(super) fn started(&self) -> Started {
        match &self.action {
            Action::Bundled { script, .. } => Started::Script(script.clone()),
            Action::Prepare => Started::Nothing,
            _ => Started::Anything,
        }
    }

    pub(super) fn skill(&self) -> Option<(&Skill, &Snapshot)> {
        self.bundle.as_ref().map(|bundle| (&bundle.skill, &bundle.snapshot))
    }

    /// What a person should read first.
    pub(super) fn script(&self) -> Option<Script> {
        let (text, note) = match &self.action {
            Action::Command { line, .. } => return self.script_named_in(line),
            Action::Workspace { unlike_text: Some(raw), .. } => (
                Some(raw.exact.clone()),
                raw.rest.as_ref().map(|_| "Only its first 2 MiB are shown. All of it would run.".into()),
            ),
            Action::Workspace { text, .. } => (Some(text.clone()), None),
            _ => (None, None),
        };
        Some(Script { path: self.action.script_name()?, text, note })
    }

    /// The first word of a command that is a script of the workspace or of the skill.
    fn script_named_in(&self, line: &str) -> Option<Script> {
        let words = line.split(|c: char| c.is_whitespace() || ";&|()<>'\"`".contains(c));
        let is_script =
            |word: &&str| word.rsplit_once('.').is_some_and(|(_, end)| Runner::for_extension(end).is_some());
        words.filter(is_script).take(MAX_NAMED_SCRIPTS).find_map(|word| {
            if let Some(bytes) = self.read_in_workspace(&self.cwd, word) {
                let note = "The command names this file of the workspace, which can still change. It can start other code too.";
                return Some(Script { path: word.into(), text: Some(exact_text(&bytes)), note: Some(note.into()) });
            }
            let scripts = self.bundle.as_ref()?.needs.scripts().filter(|script| Path::new(word).ends_with(script));
            let path = scripts.max_by_key(|script| script.as_str().len())?.to_string();
            Some(Script { path, text: None, note: Some("The command names this file. It can start other code too.".into()) })
        })
    }

    pub fn configured_access(&self) -> Access {
        let of_skill = |bundle: &Bundle| standing_grant(&bundle.skill, &bundle.settings, &self.who);
        self.bundle.as_ref().map(of_skill).unwrap_or_default()
    }

    /// The ports and folders that the user has set for the skill's name, whoever's skill it is.
    pub(super) fn configured_local(&self) -> LocalAccess {
        match &self.bundle {
            Some(bundle) if !self.who.is_member() => bundle.settings.local_access(),
            _ => LocalAccess::default(),
        }
    }

    /// Without hosts and secrets, which depend on grants, and what is only worked out for a person.
    pub fn approval_request(&self) -> ApprovalRequest {
        self.request_without_programs().with_programs(&self.programs(Demand::Possible))
    }

    fn request_without_programs(&self) -> ApprovalRequest {
        let bundle = self.bundle.as_ref();
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (runner, args) = match (&self.action, &self.job.target) {
            (Action::Bundled { runner, .. } | Action::Workspace { runner, .. }, _) => {
                (Some(runner.name()), self.job.args.clone())
            }
            (_, Target::Shell(line)) => {
                (Some("bash"), [&["-c".to_owned(), line.clone()], &self.job.args[..]].concat())
            }
            (_, Target::Program(program)) => (Some(program.as_str()), self.job.args.clone()),
            _ => (None, Vec::new()),
        };
        ApprovalRequest {
            user: self.who.user().map(Into::into),
            skill_name: bundle.map(|bundle| bundle.skill.name.clone()),
            skill_id: bundle.map(|bundle| bundle.skill.id.clone()),
            skill_path: bundle.map(|bundle| text(&bundle.skill.folder)),
            digest: bundle.map(|bundle| bundle.snapshot.digest.to_string()),
            script_name: self.action.script_name(),
            runner: runner.map(Into::into),
            args,
            stdin: self.job.stdin_start.clone(),
            work_dir: Some(self.cwd.clone()).filter(|cwd| cwd != INSIDE),
            variables: self.job.variables.keys().cloned().collect(),
            inputs: self.job.inputs.iter().map(|path| text(path)).collect(),
            timeout_seconds: self.timeout_seconds,
            packages: self.packages().into_iter().collect(),
            workspace: self.own_folder().map(text),
            ..ApprovalRequest::default()
        }
    }

    /// Stands for this exact request, the content of a workspace script included.
    pub fn fingerprint(&self) -> String {
        let Job { variables, memory_mib, stdin_hash, .. } = &self.job;
        let script = match &self.action {
            Action::Workspace { unlike_text: Some(raw), .. } => serde_json::json!([raw.exact, raw.rest]),
            Action::Workspace { text, .. } => text.as_str().into(),
            _ => "".into(),
        };
        // In a user's own folder, a client that restarts has a new session, and still the same request.
        let session = if self.own_folder().is_some() { None } else { self.job.session.as_ref() };
        // Programs that are found, and packages that are implied, depend on the machine. A stored request must match as it
        // did before there were any.
        let listed = ApprovalRequest {
            packages: Vec::from_iter(self.listed_packages()),
            ..self.request_without_programs()
        };
        let mut request = serde_json::json!(listed.with_programs(&self.new_programs));
        if let Some(fields) = request.as_object_mut() {
            fields.retain(|name, _| {
                !name.starts_with("programs") && !["local_access", "offer", "outside"].contains(&&**name)
            });
        }
        hash(
            serde_json::json!([request, variables, memory_mib, stdin_hash, self.cwd, script, session])
                .to_string(),
        )
    }
}
