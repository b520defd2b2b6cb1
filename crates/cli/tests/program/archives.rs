//! Archives as other programs make them, ordinary and hostile.

use crate::cell::{Cell, Reply, manifest};
use crate::installing::project;

/// `body` is Python that fills `z`, a zip, or `t`, a tar.gz. `entry` adds to the tar, and `M` is a manifest.
fn add(cell: &Cell, body: &str) -> Reply {
    let open = if body.contains("z.") {
        "z = archive = zipfile.ZipFile('a.skill', 'w', 8)"
    } else {
        "t = archive = tarfile.open('a.skill', 'w:gz', compresslevel=1, pax_headers={'comment': 'a'})"
    };
    let entry = "def entry(name, data=b'', **fields):\n    info = tarfile.TarInfo(name); info.size = len(data); [setattr(info, *field) for field in fields.items()]; t.addfile(info, io.BytesIO(data))";
    cell.write(
        "make.py",
        format!(
            "import io, tarfile, zipfile\nM = {:?}.encode()\n{open}\n{entry}\n{body}\narchive.close()",
            manifest("demo", "")
        ),
    );
    cell.shell("python3 -Wignore make.py");
    cell.json(&["add", "../a.skill"])
}

#[test]
fn archives_from_finder_windows_and_github_install() {
    let in_code_page = |page: &str, name: &str| {
        format!(
            "z.writestr('SKILL.md', M); zipfile.ZipInfo._encodeFilenameFlags = lambda i: (i.filename.encode('{page}'), 0); z.writestr('{name}', '')"
        )
    };
    for (body, file) in [
        (
            "z.writestr('My Skill/', ''); z.writestr('My Skill/SKILL.md', M); z.writestr('My Skill/é', ''); z.writestr('My Skill/.DS_Store', ''); z.writestr('__MACOSX/My Skill/._SKILL.md', '')",
            "é",
        ),
        (
            r"z.writestr('demo\\SKILL.md', M); z.writestr('demo\\scripts\\', ''); z.writestr('demo\\scripts\\a.py', '')",
            "scripts",
        ),
        (&in_code_page("gbk", "说明.md"), "说明.md"),
        (&in_code_page("cp437", "Übung.md"), "Übung.md"),
        (
            "entry('repo-1a2b/README.md'); entry('repo-1a2b/skills/demo/SKILL.md', M); entry('repo-1a2b/skills/demo/b', type=tarfile.LNKTYPE, linkname='repo-1a2b/README.md')",
            "b",
        ),
        (
            "entry('./', type=tarfile.DIRTYPE); entry('./SKILL.md', M); entry('./._SKILL.md'); entry('./a', type=tarfile.SYMTYPE, linkname='SKILL.md')",
            "a",
        ),
    ] {
        let cell = project();
        let added = add(&cell, body);
        assert_eq!(cell.names_in("work/.agents/skills/demo"), ["SKILL.md", file], "{body}: {:#}", added.0);
    }
}

#[test]
fn a_bad_archive_installs_nothing() {
    let link = |name: &str, to: &str| {
        format!("entry('SKILL.md', M); entry('{name}', type=tarfile.SYMTYPE, linkname='{to}')")
    };
    let named = |name: &str| format!("z.writestr('SKILL.md', M.replace(b'demo', b'{name}'))");
    let invalid = [
        "z.writestr('SKILL.md', M); z.writestr('../out', '')".into(),
        r"z.writestr('SKILL.md', M); z.writestr('a\\..\\..\\out', '')".into(),
        "z.writestr('SKILL.md', M); z.writestr('C:/out', '')".into(),
        "entry('SKILL.md', M); entry('/out')".into(),
        "z.writestr('SKILL.md', M); z.writestr('SKILL.md', M)".into(),
        "entry('SKILL.md', M); entry('./SKILL.md', M)".into(),
        "entry('SKILL.md', M); entry('a/b'); entry('a')".into(),
        "z.writestr('SKILL.md', M); i = zipfile.ZipInfo('a'); i.external_attr = 0o120777 << 16; z.writestr(i, '../out')".into(),
        link("a", "/out"),
        link("a", "a"),
        link("a", ".") + "; entry('b', type=tarfile.SYMTYPE, linkname='a/..')",
        link("a", "b") + "; entry('a/through')",
        "entry('SKILL.md', M); entry('a', type=tarfile.LNKTYPE, linkname='../out')".into(),
        "entry('SKILL.md', M); entry('a', type=tarfile.FIFOTYPE)".into(),
        "z.writestr('README.md', '')".into(),
        named("../out"),
        named("a/b"),
        named(".git"),
    ];
    let too_large = [
        "z.writestr('SKILL.md', M); z.writestr('a', bytes(257 << 20))".to_owned(),
        "entry('SKILL.md', M); entry('a', bytes(257 << 20))".into(),
        "z.writestr('SKILL.md', M); [z.writestr(str(n), '') for n in range(10_000)]".into(),
    ];
    let cell = project();
    for (body, code) in invalid
        .iter()
        .map(|body| (body, "invalid_archive"))
        .chain(too_large.iter().map(|body| (body, "too_large")))
    {
        assert_eq!((add(&cell, body).code(), cell.names_in("work").len()), (code, 0), "{body}");
    }
    add(&cell, "z.writestr('SKILL.md', M)");
    cell.shell("rm -r work/.agents work/skillcell.lock; head -c 90 a.skill >cut.zip; echo '<html>' >page.zip; tar czf - make.py | head -c -8 >cut.tgz");
    for file in ["../cut.zip", "../page.zip", "../cut.tgz"] {
        assert_eq!((cell.json(&["add", file]).code(), cell.names_in("work").len()), ("invalid_archive", 0));
    }
    assert_eq!(cell.shell("find . -name out"), "");
}
