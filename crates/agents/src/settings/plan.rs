//! Works out what connecting or disconnecting changes, before anything is written.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;

use super::edit::{Applied, Edit};
use super::files::Files;
use super::places::{Level, Machine};
use super::record::Record;
use super::wanted;
use crate::{Client, Error, Result};

/// What changes in one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FileChange {
    pub client: Client,
    pub path: String,
    /// Each starts with `+` or `-`. None holds anything of the user's but a value that is replaced.
    pub lines: Vec<String>,
}

/// Changes that have been made in memory.
pub struct Plan {
    pub changes: Vec<FileChange>,
    /// What is left as it is, and why.
    pub notes: Vec<String>,
    files: Files,
    record: Record,
    state: PathBuf,
}

impl Plan {
    pub fn connect(machine: &Machine, clients: &[Client], level: Level) -> Result<Self> {
        if level == Level::Project && machine.project == machine.home {
            return Err(Error::new(
                "The home folder is no project.",
                "Change to the project, or leave `--project` out.",
            ));
        }
        let mut plan = Self::new(machine)?;
        clients.iter().try_for_each(|client| plan.add(machine, *client, level))?;
        Ok(plan)
    }

    pub fn disconnect(machine: &Machine, clients: &[Client], levels: &[Level]) -> Result<Self> {
        let mut plan = Self::new(machine)?;
        for client in clients {
            for level in
                levels.iter().filter(|level| **level == Level::User || machine.project != machine.home)
            {
                plan.take_out(machine, *client, *level)?;
            }
            plan.note_hooks_left(machine, *client);
        }
        Ok(plan)
    }

    pub fn write(self) -> Result<()> {
        let staged = self.files.stage()?;
        self.record.write(&self.state)?;
        staged.commit()
    }

    fn new(machine: &Machine) -> Result<Self> {
        let (record, state) = (Record::read(&machine.state)?, machine.state.clone());
        Ok(Self { changes: Vec::new(), notes: Vec::new(), files: Files::default(), record, state })
    }

    /// What an earlier `connect` added and is no longer wanted goes, as when the program has moved.
    fn add(&mut self, machine: &Machine, client: Client, level: Level) -> Result<()> {
        let hooks = machine.places(client, level).hooks;
        let mut applied = self.applied(machine, client, level)?;
        let mut owns_server = false;
        for Applied { edit, .. } in &applied {
            owns_server |= edit.keys == client.server_keys() && edit.holds(&mut self.files)?;
        }
        let wanted = wanted::edits(machine, client, level, owns_server, &mut self.files)?;
        let is_stale = |old: &mut Applied| {
            !wanted.contains(&old.edit) && (owns_server || old.edit.keys != client.server_keys())
        };
        for stale in Vec::from_iter(applied.extract_if(.., is_stale)).iter().rev() {
            self.undo(client, stale)?;
        }
        // They are worked out again, since Codex names a hook by its place in the list.
        for edit in wanted::edits(machine, client, level, owns_server, &mut self.files)? {
            if !edit.holds(&mut self.files)? {
                applied.retain(|old| old.edit != edit);
                let new = edit.apply(&mut self.files)?;
                self.show(client, &new.edit, new.replaced.as_ref(), Some(&new.edit.value));
                applied.push(new);
            }
        }
        self.record.put(client, hooks, applied);
        Ok(())
    }

    fn take_out(&mut self, machine: &Machine, client: Client, level: Level) -> Result<()> {
        for applied in self.applied(machine, client, level)?.iter().rev() {
            let Edit { file, keys, is_item, .. } = &applied.edit;
            let document = &self.files.open(file)?.document;
            // Cursor needs it for the user's own hooks.
            if *keys == ["version"] && document.get(&["hooks"]).is_some() {
                continue;
            }
            // A list's item that has been edited cannot be told from one of the user's own.
            let is_there = !is_item && document.get(keys).is_some();
            if !self.undo(client, applied)? && is_there {
                let what = if keys.is_empty() { String::new() } else { format!("`{}` in ", keys.join(".")) };
                self.notes.push(format!("{what}{} has been edited since, so it stays.", file.display()));
            }
        }
        Ok(())
    }

    fn note_hooks_left(&mut self, machine: &Machine, client: Client) {
        let here = [Level::User, Level::Project].map(|level| machine.places(client, level).hooks);
        for file in BTreeSet::from_iter(here.into_iter().chain(self.record.files_of(client))) {
            if wanted::installed_hook(client, &file, &mut self.files).is_ok_and(|hook| hook.is_some()) {
                let why = "It was edited, or is of another project or level";
                self.notes.push(format!("{client} still has the hook in {}. {why}.", file.display()));
            }
        }
    }

    /// Takes the earlier edits out of the record. If that was lost and the hook is there, they are what `connect` would add.
    fn applied(&mut self, machine: &Machine, client: Client, level: Level) -> Result<Vec<Applied>> {
        let hooks = machine.places(client, level).hooks;
        let recorded = self.record.take(client, &hooks);
        let hook = Edit::push(&hooks, &client.hook_keys(), wanted::hook(machine, client));
        if !recorded.is_empty() || hook.holds(&mut self.files) != Ok(true) {
            return Ok(recorded);
        }
        let mut edits = wanted::edits(machine, client, level, true, &mut self.files)?;
        // The user may have set this themselves.
        edits.retain(|edit| edit.keys != ["disableSkillShellExecution"]);
        Ok(edits.into_iter().map(|edit| Applied { edit, replaced: None, keys_found: None }).collect())
    }

    fn undo(&mut self, client: Client, applied: &Applied) -> Result<bool> {
        let was_there = applied.undo(&mut self.files)?;
        if was_there {
            self.show(client, &applied.edit, Some(&applied.edit.value), applied.replaced.as_ref());
        }
        Ok(was_there)
    }

    fn show(
        &mut self,
        client: Client,
        edit: &Edit,
        old: Option<&serde_json::Value>,
        new: Option<&serde_json::Value>,
    ) {
        let path = edit.file.to_string_lossy().into_owned();
        let at = self.changes.iter().position(|change| change.path == path).unwrap_or_else(|| {
            self.changes.push(FileChange { client, path, lines: Vec::new() });
            self.changes.len() - 1
        });
        for (sign, value) in [('-', old), ('+', new)] {
            let text = value.map(|value| edit.describe(value)).unwrap_or_default();
            self.changes[at].lines.extend(text.lines().map(|line| format!("{sign} {line}")));
        }
    }
}
