//! `add` reads a source as git, `npx skills` and Claude Code do.

use serde_json::json;

use crate::cell::{Cell, manifest};
use crate::installing::{commit, expect, project, with_demo};
use crate::web::Web;

/// Has git take each of these addresses for the repository `source`.
fn alias(cell: &Cell, addresses: &[&str]) {
    let lines = String::from_iter(addresses.iter().map(|address| format!("insteadOf = {address}\n")));
    cell.write("home/.gitconfig", format!("[url \"file://{}\"]\n{lines}", cell.shown("source")));
}

#[test]
fn a_word_after_an_at_sign_is_a_ref_if_there_is_one_and_else_a_skill() {
    let (cell, _) = with_demo();
    cell.shell("cd source && git branch release/1 && git branch other");
    commit(
        &cell,
        &[
            ("skills/other/SKILL.md", &manifest("other", "")),
            ("skills/third/SKILL.md", &manifest("third", "")),
        ],
    );
    alias(&cell, &["https://github.com/owner/repo", "work:owner/repo", "git@git.example:o/r"]);
    for (source, name) in [
        ("owner/repo@third", "third"),
        ("owner/repo@other", "demo"),
        ("work:owner/repo@third", "third"),
        ("git@git.example:o/r@release/1", "demo"),
    ] {
        assert_eq!(expect(&cell, &["add", source], &["installed"], 0).each("skills", "name"), [name]);
        expect(&cell, &["update"], &["unchanged"], 0);
        expect(&cell, &["remove", name], &["removed"], 0);
    }
    for (source, name) in [("owner/repo@third", "third"), ("owner/repo@other", "other")] {
        let added = expect(&cell, &["add", source, "--ref", "main"], &["installed"], 0);
        assert_eq!(added.each("skills", "name"), [name]);
    }
    cell.json(&["add", "owner/repo@thrid", "--ref", "main"]).assert_says("error", "`third`");
    cell.json(&["add", "owner/repo@thrid"]).assert_says("error", "`third`");
    cell.json(&["add", "owner/repo#third"]).assert_says("error", "no such branch, tag or commit");
}

#[test]
fn a_repository_of_either_hash_is_installed_whichever_the_user_prefers() {
    for (its, users) in [("sha256", "sha1"), ("sha1", "sha256")] {
        let mut cell = project();
        cell.variables.insert("GIT_DEFAULT_HASH", users.into());
        cell.shell(&format!("git init -qb main --object-format={its} source"));
        let id = commit(&cell, &[("SKILL.md", &manifest("demo", ""))]);
        let url = format!("file://{}", cell.shown("source"));
        for source in [format!("{url}#{}", &id[..10]), url] {
            assert_eq!(expect(&cell, &["add", &source], &["installed"], 0)["skills"][0]["commit"], id);
            cell.shell("rm -r work/.agents");
            expect(&cell, &["sync", "--frozen"], &["installed"], 0);
            expect(&cell, &["remove", "demo"], &["removed"], 0);
        }
    }
}

#[test]
fn an_index_with_no_digests_is_pinned_by_ours_and_an_unknown_schema_is_refused() {
    let mut cell = project();
    let web = Web::serving(&mut cell);
    let folder = "web/files/docs/.well-known/skills";
    cell.write(&format!("{folder}/demo/SKILL.md"), manifest("demo", ""));
    cell.write(&format!("{folder}/demo/notes/a #1.txt"), "one");
    let mut index =
        json!({"skills": [{"name": "demo", "description": "A.", "files": ["SKILL.md", "notes/a #1.txt"]}]});
    cell.write(&format!("{folder}/index.json"), index.to_string());
    let page = format!("http://{}/files/docs", web.plain);
    for ending in ["/.well-known/skills/", "/.well-known/skills/demo", "/.well-known/skills/index.json", ""] {
        cell.shell("rm -rf work/.agents work/skillcell.lock");
        expect(&cell, &["add", &format!("{page}{ending}")], &["installed"], 0);
        assert_eq!(cell.read("work/.agents/skills/demo/notes/a #1.txt"), "one");
    }
    cell.shell("rm -r work/.agents");
    cell.write(&format!("{folder}/demo/notes/a #1.txt"), "two");
    assert_eq!(cell.json(&["sync", "--frozen"]).code(), "digest_mismatch");
    index["$schema"] = "https://schemas.agentskills.io/discovery/0.9.0/schema.json".into();
    cell.write(&format!("{folder}/index.json"), index.to_string());
    cell.json(&["add", &page]).assert_says("error", "0.9.0");
}

#[test]
fn a_marketplaces_plugins_are_listed_and_installed_by_name_at_the_commit_that_it_gives() {
    let cell = project();
    let skills = ["a", "b", "c"].map(|name| (format!("plugin/skills/{name}/SKILL.md"), manifest(name, "")));
    let vouched = commit(&cell, &skills.each_ref().map(|(path, text)| (&**path, &**text)));
    commit(&cell, &[("plugin/skills/a/later.txt", ""), ("elsewhere/SKILL.md", &manifest("d", ""))]);
    alias(&cell, &["https://github.com/owner/repo"]);
    let url = "https://github.com/owner/repo";
    let plugins = json!({"plugins": [
        {"name": "some", "source": {"source": "git-subdir", "url": url, "path": "./plugin", "sha": vouched}, "skills": ["./skills/a", "./skills/b/"]},
        {"name": "whole", "description": "All.", "source": {"source": "github", "repo": "owner/repo"}},
        {"name": "unsafe", "source": {"source": "url", "url": "ext::touch ran"}},
        {"name": "packaged", "source": {"source": "npm", "package": "a"}},
    ]});
    cell.write("market/.claude-plugin/marketplace.json", plugins.to_string());
    assert_eq!(cell.json(&["add", "../market", "--list"]).each("skills", "name"), ["some", "whole"]);
    cell.json(&["add", "../market", "--all"]).assert_says("error", "marketplace of 2 plugins");
    let added = expect(&cell, &["add", "../market", "--skill", "some"], &["installed"; 2], 0);
    assert_eq!(
        (added.each("skills", "commit"), added.each("skills", "source")),
        (vec![&*vouched; 2], vec![url; 2])
    );
    cell.shell("rm -r work/.agents");
    expect(&cell, &["sync", "--frozen"], &["installed"; 2], 0);
    assert_eq!(cell.names_in("work/.agents/skills/a"), ["SKILL.md"]);
    expect(
        &cell,
        &["add", "../market", "--skill", "whole"],
        &["installed", "updated", "unchanged", "installed"],
        0,
    );
}
