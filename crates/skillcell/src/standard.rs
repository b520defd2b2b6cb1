//! A skill as another program takes it: a manifest that keeps to the standard, and files with their hashes.

use std::io::Read;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use skillcell_format::{
    FileIndex, Lookup, MAX_MANIFEST_BYTES, ManifestError, StandardManifest, Tool, Tree, is_manifest_name,
};

use crate::catalog::Skill;
use crate::error::Result;
use crate::resource::permitted;

/// A skill in the form that the standard demands, for a client that checks it strictly.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StandardSkill {
    /// Its own if the standard allows that, and else the nearest one that it does.
    pub name: String,
    /// The fields exactly as a YAML parser reads them from `manifest`.
    pub frontmatter: Map<String, Value>,
    /// The `SKILL.md`: its own bytes, or a valid form of it if it had to be repaired.
    pub manifest: Vec<u8>,
    /// `SKILL.md` first, then the other files unless the manifest forbids reading them.
    pub files: Vec<HashedFile>,
}

/// A file of a [`StandardSkill`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HashedFile {
    /// Relative to the skill.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// In hexadecimal.
    pub sha256: String,
}

impl StandardSkill {
    /// Reads and hashes the skill's files. This blocks.
    pub fn of(skill: &Skill) -> Result<Self> {
        let readable = permitted(skill, Tool::Load)?.allows(Tool::Read);
        let mut bytes = Vec::new();
        let file = std::fs::File::open(skill.manifest_path(&skill.folder));
        file.and_then(|file| file.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes))
            .map_err(ManifestError::from)?;
        let StandardManifest { name, frontmatter, bytes } = StandardManifest::of(bytes, &skill.name)?;
        let mut files = vec![HashedFile {
            path: "SKILL.md".into(),
            size: bytes.len() as u64,
            sha256: hex::encode(Sha256::digest(&bytes)),
        }];
        if readable {
            let tree = Tree::scan(&skill.folder)?;
            let index = FileIndex::of(&tree)?;
            files.extend(tree.files().filter(|(path, _)| !is_manifest_name(path.as_str())).filter_map(
                |(path, size)| {
                    let Lookup::File(real) = tree.follow(path) else { return None };
                    Some(HashedFile { path: path.to_string(), size, sha256: index.sha256(&real)?.to_owned() })
                },
            ));
        }
        Ok(Self { name, frontmatter, manifest: bytes, files })
    }
}
