//! The tools, as a model is told of them. Schemas are flat, since some clients drop a tool whose schema
//! has a reference, a union or a list of types.

use serde::Serialize;
use serde_json::{Map, Value, json};
use skillcell_format::printable_line;

use crate::catalog::{Catalog, Skill};

/// Clients cut descriptions and instructions at 2,048 characters.
const MAX_TEXT_BYTES: usize = 2000;
/// A description any shorter says too little to choose by.
const SHORTEST_SUMMARY: usize = 50;

/// A tool for a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ToolDefinition {
    /// The name by which it is called.
    pub name: String,
    /// For people.
    pub title: String,
    /// For the model; under 2,048 characters.
    pub description: String,
    /// A JSON Schema for its arguments.
    pub input_schema: Value,
    /// Whether it changes nothing.
    pub read_only: bool,
    /// Whether it can overwrite or delete the user's files.
    pub destructive: bool,
    /// Whether a second identical call changes nothing more.
    pub idempotent: bool,
    /// Whether it can reach beyond this machine, as installing packages does.
    pub open_world: bool,
}

/// The tools that a model is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tool {
    SearchSkills,
    LoadSkill,
    ReadSkillResource,
    RunSkillScript,
    ShellExec,
    GetRun,
    ListSandboxFiles,
    ReadSandboxFile,
    WriteSandboxFile,
    EditSandboxFile,
    StopCell,
}

/// The type of a tool's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Count,
    Flag,
    Words,
}

/// One parameter of a tool.
#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    about: &'static str,
}

/// A tool's name, description and parameters.
pub(super) struct Spec {
    pub tool: Tool,
    pub name: &'static str,
    about: &'static str,
    pub parameters: &'static [Parameter],
    /// Valid arguments, as JSON.
    pub example: &'static str,
}

const fn required(name: &'static str, about: &'static str) -> Parameter {
    Parameter { name, kind: Kind::Text, required: true, about }
}

const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, required: false, about }
}

const SKILL: Parameter = required("skill_name", "The skill's name or id.");
const PATH: Parameter = required("path", "Relative to the workspace, or under /workspace.");
const OFFSET: Parameter = optional("offset", Kind::Count, "The next_offset of the page before.");
const SESSION: Parameter = optional("session_id", Kind::Text, "Leave out for the usual workspace.");
const STDIN: Parameter = optional("stdin", Kind::Text, "Standard input.");
const WORK_DIR: Parameter =
    optional("work_dir", Kind::Text, "A folder of the workspace to start in, or $SKILL_DIR.");
const PACKAGES: Parameter = optional(
    "packages",
    Kind::Words,
    "Packages or programs that the skill lacks, such as six, npm:is-number or program:pandoc. They stay for the session.",
);
const TIMEOUT: Parameter =
    optional("timeout_seconds", Kind::Count, "The time limit. Installing packages does not count.");

const KEEP: Parameter = optional(
    "keep",
    Kind::Flag,
    "Run in the skill's cell, where background processes, /tmp and local servers last for later calls with keep.",
);

/// Those that work without running anything come first.
pub(super) const READING_TOOLS: usize = 3;

pub(super) const TOOLS: [Spec; 11] = [
    Spec {
        tool: Tool::SearchSkills,
        name: "search_skills",
        about: "Finds skills, which are instructions and scripts for particular tasks. Describe the task in a few keywords; the \
                best matches come first. If none fits, try other words. With no query it lists every skill. Then call load_skill.",
        parameters: &[
            optional("query", Kind::Text, "Keywords for the task."),
            optional(
                "limit",
                Kind::Count,
                "How many to return; 10 for a query and 50 for a list by default.",
            ),
            OFFSET,
        ],
        example: r#"{"query": "merge pdf files"}"#,
    },
    Spec {
        tool: Tool::LoadSkill,
        name: "load_skill",
        about: "Returns a skill's instructions, its files, and what this machine lacks to run it. When a skill fits the task, load \
                it first and follow its instructions.",
        parameters: &[SKILL, OFFSET],
        example: r#"{"skill_name": "pdf"}"#,
    },
    Spec {
        tool: Tool::ReadSkillResource,
        name: "read_skill_resource",
        about: "Reads one of the files that load_skill listed, such as a reference or a template. Text comes in pages, and an \
                image as an image. You need not read a script in order to run it.",
        parameters: &[SKILL, required("resource_path", "The file's path in the skill."), OFFSET],
        example: r#"{"skill_name": "pdf", "resource_path": "references/forms.md"}"#,
    },
    Spec {
        tool: Tool::RunSkillScript,
        name: "run_skill_script",
        about: "Runs a script in a sandbox with the skill's packages, which are installed for you. The script is one of the skill's \
                (scripts/fill.py), or your own (/workspace/mine.py, made with write_sandbox_file), which can import the skill's \
                packages and modules. It starts in the workspace, sees the skill read-only at $SKILL_DIR, and reaches only hosts that the user granted. The result \
                has status, stdout, stderr and the changed files; if it has a hint, act on it. If the status is running, call get_run. If it is \
                approval_required, show the user the hint, and call again once they have approved; only they can. If it is denied, do not \
                try another way.",
        parameters: &[
            SKILL,
            required("script_name", "A path in the skill, or /workspace/PATH."),
            optional("args", Kind::Words, "One string for each argument. No shell is involved."),
            STDIN,
            WORK_DIR,
            PACKAGES,
            TIMEOUT,
            KEEP,
            SESSION,
        ],
        example: r#"{"skill_name": "pdf", "script_name": "scripts/fill.py", "args": ["in.pdf", "--flatten"]}"#,
    },
    Spec {
        tool: Tool::ShellExec,
        name: "shell_exec",
        about: "Runs a Bash command in the sandbox, starting in the workspace (also /workspace). With skill_name it has that skill's files and packages, \
                and a command from the skill's instructions works as written. Only hosts that the user granted to the skill can be reached. No process outlives the call, \
                unless it has keep: start a server with `&` and keep, and use it in later calls with keep. Add packages with the packages argument, not with pip or npm. The result and its statuses are those of run_skill_script.",
        parameters: &[
            required("command", "The command line."),
            optional("skill_name", Kind::Text, "The skill whose files and packages it needs."),
            STDIN,
            WORK_DIR,
            PACKAGES,
            TIMEOUT,
            KEEP,
            SESSION,
        ],
        example: r#"{"command": "python scripts/fill.py in.pdf | head", "skill_name": "pdf"}"#,
    },
    Spec {
        tool: Tool::GetRun,
        name: "get_run",
        about: "Waits for a run whose status was running, and returns its result. If it is still running, you get its latest output; \
                call again. With cancel, stops the run.",
        parameters: &[
            required("run_id", "From the earlier result."),
            optional("cancel", Kind::Flag, "Stop the run and all its processes."),
        ],
        example: r#"{"run_id": "run_0123456789abcdef0123"}"#,
    },
    Spec {
        tool: Tool::ListSandboxFiles,
        name: "list_sandbox_files",
        about: "Lists the files in the workspace or in a cell's /tmp, with their sizes. Protected files and folders that git ignores are left out.",
        parameters: &[optional("path", Kind::Text, "Only this folder."), SESSION],
        example: r#"{"path": "output"}"#,
    },
    Spec {
        tool: Tool::ReadSandboxFile,
        name: "read_sandbox_file",
        about: "Reads a file in the workspace or in a cell's /tmp, such as one that a run made. Text comes in pages. A PNG, JPEG, GIF or WebP file comes \
                as an image, so that you can check a chart or a screenshot.",
        parameters: &[PATH, OFFSET, SESSION],
        example: r#"{"path": "chart.png"}"#,
    },
    Spec {
        tool: Tool::WriteSandboxFile,
        name: "write_sandbox_file",
        about: "Writes a text file in the workspace, replacing any that is there and making its folders. Use it for input data, and \
                for a script of your own to pass to run_skill_script as /workspace/PATH.",
        parameters: &[PATH, required("content", "The whole text."), SESSION],
        example: r#"{"path": "mine.py", "content": "print('hello')\n"}"#,
    },
    Spec {
        tool: Tool::EditSandboxFile,
        name: "edit_sandbox_file",
        about: "Replaces exact text in a file of the workspace. The old text must occur once, unless replace_all is set.",
        parameters: &[
            PATH,
            required("old_string", "The text as it is now, white space included."),
            required("new_string", "What takes its place."),
            optional("replace_all", Kind::Flag, "Replace every occurrence."),
            SESSION,
        ],
        example: r#"{"path": "mine.py", "old_string": "hello", "new_string": "goodbye"}"#,
    },
    Spec {
        tool: Tool::StopCell,
        name: "stop_cell",
        about: "Ends a cell that calls with keep have used, with its processes and its /tmp, and returns what was running and its \
                latest output. Call it when the servers or browsers in it are no longer needed.",
        parameters: &[
            optional("cell_id", Kind::Text, "From a result. Leave out to end all of the session's cells."),
            SESSION,
        ],
        example: r#"{"cell_id": "cell_0123456789abcdef0123"}"#,
    },
];

/// The skills that a model is told of here.
pub(super) struct Listing {
    pub catalog: Catalog,
    /// Whether some are left out, because its client tells it of those.
    pub is_partial: bool,
}

impl Spec {
    pub fn define(&self, listing: &Listing) -> ToolDefinition {
        let property = |parameter: &Parameter| {
            let mut schema = match parameter.kind {
                Kind::Text => json!({"type": "string"}),
                Kind::Count => json!({"type": "integer", "minimum": 0}),
                Kind::Flag => json!({"type": "boolean"}),
                Kind::Words => json!({"type": "array", "items": {"type": "string"}}),
            };
            schema["description"] = parameter.about.into();
            (parameter.name.to_owned(), schema)
        };
        let required: Vec<&str> = self
            .parameters
            .iter()
            .filter(|parameter| parameter.required)
            .map(|parameter| parameter.name)
            .collect();
        let runs = matches!(self.tool, Tool::RunSkillScript | Tool::ShellExec);
        let destructive = runs || matches!(self.tool, Tool::WriteSandboxFile | Tool::EditSandboxFile);
        ToolDefinition {
            name: self.name.into(),
            title: self.name[..1].to_uppercase() + &self.name[1..].replace('_', " "),
            description: if self.tool == Tool::LoadSkill {
                with_catalog(self.about, listing)
            } else {
                self.about.into()
            },
            input_schema: json!({"type": "object", "properties": self.parameters.iter().map(property).collect::<Map<_, _>>(), "required": required}),
            // `get_run` can cancel.
            read_only: !destructive && !matches!(self.tool, Tool::GetRun | Tool::StopCell),
            idempotent: !runs && self.tool != Tool::EditSandboxFile,
            open_world: runs,
            destructive,
        }
    }
}

/// `text`, and as much of the catalog as fits after it: whole descriptions, else their starts, else names.
/// It always says what is not shown.
pub(super) fn with_catalog(text: &str, Listing { catalog, is_partial }: &Listing) -> String {
    let skills = catalog.search("");
    let count = skills.len();
    let others = if *is_partial {
        " The skills that you know from elsewhere are here too, by the same names."
    } else {
        ""
    };
    let text = format!("{text}{others}");
    if count == 0 && *is_partial {
        return text;
    }
    if count == 0 {
        return format!(
            "{text}\n\nThere were no skills at the start; search_skills finds any that have been added."
        );
    }
    let line = |skill: &&Skill, most: usize| {
        let description = skill.description.split_whitespace().collect::<Vec<_>>().join(" ");
        let start: String = description.chars().take(most).collect();
        format!(
            "\n- {}",
            printable_line(&format!(
                "{}: {start}{}",
                skill.handle(),
                if start.len() < description.len() { "…" } else { "" }
            ))
        )
    };
    let lengths: &[usize] =
        if count * 10 < MAX_TEXT_BYTES { &[usize::MAX, 400, 200, 120, 80, SHORTEST_SUMMARY] } else { &[] };
    let mut described = lengths.iter().copied().map(|most| {
        let heading = if most == usize::MAX {
            "Skills:"
        } else {
            "Skills (descriptions are cut; search_skills has them whole):"
        };
        format!("{text}\n\n{heading}{}", skills.iter().map(|skill| line(skill, most)).collect::<String>())
    });
    described.find(|whole| whole.len() <= MAX_TEXT_BYTES).unwrap_or_else(|| {
        let mut whole = format!("{text}\n\nThere are {count} skills, too many to describe here, so call search_skills before a task that one might help with. Their names:");
        let mut names = skills.iter().map(|skill| format!(" {},", printable_line(skill.handle()))).peekable();
        while let Some(name) = names.next_if(|name| whole.len() + name.len() + 30 <= MAX_TEXT_BYTES) {
            whole.push_str(&name);
        }
        match names.count() {
            0 => whole.trim_end_matches(',').to_owned(),
            more => format!("{whole} and {more} more."),
        }
    })
}
