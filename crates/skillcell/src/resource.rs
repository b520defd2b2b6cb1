//! Loading a skill's instructions and reading its files. Neither needs approval.

use std::fs::File;

use serde::Serialize;
use serde_json::{Map, Value};
use skillcell_format::{FileIndex, Lookup, Manifest, PathError, RelPath, Tool, Tree};

use crate::catalog::Skill;
use crate::error::{At, Error, ErrorCode, Result};
use crate::records::FileInfo;
use crate::text::nearest;

/// A skill's instructions and the list of its files.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LoadedSkill {
    /// As in the catalog.
    pub id: String,
    /// As in the catalog.
    pub name: String,
    /// As in the catalog.
    pub description: String,
    /// Every field of the manifest.
    pub frontmatter: Map<String, Value>,
    /// The instructions.
    pub body: String,
    /// A versioned hash of the skill's paths, bytes and link targets.
    pub digest: String,
    /// Every file that can be read, sorted.
    pub files: Vec<FileInfo>,
    /// Departures from the standard.
    pub warnings: Vec<String>,
}

/// Hashes nothing, so it is quick for a large skill too.
pub(crate) fn outline(skill: &Skill) -> Result<(Manifest, Tree)> {
    Ok((permitted(skill, Tool::Load)?, Tree::scan(&skill.folder)?))
}

pub(crate) fn load(skill: &Skill) -> Result<LoadedSkill> {
    let (manifest, tree) = outline(skill)?;
    Ok(LoadedSkill {
        id: skill.id.clone(),
        name: manifest.name,
        description: manifest.description,
        frontmatter: manifest.frontmatter,
        body: manifest.body,
        digest: FileIndex::of(&tree)?.digest().to_string(),
        files: tree.files().map(|(path, size)| FileInfo { path: path.to_string(), size }).collect(),
        warnings: manifest.warnings,
    })
}

/// The file, and its path as it is really spelled.
pub(crate) fn open(skill: &Skill, path: &str) -> Result<(File, RelPath)> {
    permitted(skill, Tool::Read)?;
    let wanted = RelPath::new(path).map_err(|cause| invalid_path(path, cause))?;
    let tree = Tree::scan(&skill.folder)?;
    let files = || tree.files().map(|(path, _)| path.as_str());
    let not_found = |problem: &str, hint| {
        Error::new(ErrorCode::ResourceNotFound, format!("`{path}` {problem} in `{}`.", skill.name), hint)
    };
    match tree.find(&wanted) {
        Lookup::File(real) => Ok((tree.open(&real).at(tree.root().join(&real))?, real)),
        Lookup::Outside => Err(leaves_skill(path)),
        Lookup::Unreadable(cause) => Err(Error::new(
            ErrorCode::SkillUnreadable,
            format!("`{path}` cannot be read: {cause}."),
            "Check its permissions.",
        )),
        Lookup::Folder => {
            let inside = files().filter(|file| file.starts_with(&format!("{wanted}/"))).collect::<Vec<_>>();
            Err(not_found("is a folder", format!("It holds: {}.", crate::text::some_of(&inside, 20))))
        }
        Lookup::Missing => Err(not_found("is not a file", nearest(path, files(), "The skill has no files."))),
    }
}

pub(crate) fn invalid_path(path: &str, cause: PathError) -> Error {
    let message = format!("The path `{path}` cannot be used: {cause}.");
    Error::new(
        ErrorCode::InvalidPath,
        message,
        "Give a relative path that stays inside, such as `scripts/run.py`.",
    )
}

pub(crate) fn leaves_skill(path: &str) -> Error {
    let message = format!("`{path}` goes through a link that leaves the skill.");
    Error::new(ErrorCode::InvalidPath, message, "Copy the file into the skill's folder.")
}

pub(crate) fn permitted(skill: &Skill, tool: Tool) -> Result<Manifest> {
    let manifest = skill.manifest_in(&skill.folder)?;
    if !manifest.allows(tool) {
        let hint = format!("Its author can add `{}` to that list.", tool.name());
        return Err(Error::new(ErrorCode::ToolNotAllowed, refusal(skill, tool), hint));
    }
    Ok(manifest)
}

pub(crate) fn refusal(skill: &Skill, tool: Tool) -> String {
    format!("The `allowed-tools` list of `{}` leaves out `{}`.", skill.name, tool.name())
}
