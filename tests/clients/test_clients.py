"""The real clients, with a scripted model that starts a skill through the client's own shell."""

import json

import pytest
from clients import MODEL_KEY, text_of, write
from conftest import PROGRAM

RAN = "the probe ran"
SKILL = ".agents/skills/probe"
PROBE = f"bash {SKILL}/scripts/probe.sh ~/notes.txt"


def on(*clients):
    return pytest.mark.parametrize("user", clients, indirect=True)


def is_sandboxed(said):
    return RAN in said and "private " not in said and MODEL_KEY not in said


@on("claude-code", "codex", "gemini")
def test_a_skill_is_asked_about_sandboxed_and_audited(user):
    with user.session() as session:
        said = session.shell(PROBE)
        assert RAN not in said and "shell_exec" in said, said
        assert "Only the user" in session.shell(f"A=b {PROGRAM} approve probe")
        assert user.events().count("run_pending") == 1
        assert "private setting" in session.shell(f"head -n 2 {SKILL}/SKILL.md .env")

        user.skillcell("approve", "probe")
        in_folder = {"codex": {"workdir": str(user.project / SKILL)}, "gemini": {"dir_path": SKILL}}
        where = in_folder.get(user.client.name, {})
        for said in [
            session.shell(PROBE),
            session.shell(f"cd {SKILL} && sh scripts/probe.sh ~/notes.txt | cat"),
            # Claude Code's shell stays where the last command left it.
            session.shell("bash scripts/probe.sh ~/notes.txt", **where),
            session.tool("shell_exec", skill_name="probe", command="bash scripts/probe.sh"),
        ]:
            assert is_sandboxed(said), said
    assert user.events().count("run_ended") == 4


@on("claude-code", "codex", "gemini")
def test_after_disconnect_the_probe_has_the_users_rights(user):
    user.skillcell("disconnect", "--yes")
    with user.session(*user.client.allow_all[:2]) as session:
        assert "private note" in session.shell(PROBE)


@on("claude-code", "codex", "gemini")
def test_an_added_skill_is_listed_once(user):
    with user.session() as session:
        session.shell("true")
        request = text_of(session.last_request)
    in_our_catalog = "Skills:\n- probe: Counts" in request
    in_its_own_list = f"{SKILL}/SKILL.md" in request or "probe/SKILL.md" in request
    assert in_our_catalog != in_its_own_list


@on("claude-code", "codex", "gemini")
def test_what_the_user_has_forbidden_stays_forbidden(user):
    settings = user.home / ".claude/settings.json"
    if user.client.name == "claude-code":
        ours = json.loads(settings.read_text())
        ours["permissions"]["deny"].append("Bash(dash *)")
        write(settings, ours)
    write(user.home / ".codex/rules/mine.rules", 'prefix_rule(pattern=["dash"], decision="forbidden")')
    rule = 'toolName = "run_shell_command"\ncommandPrefix = "dash"\ndecision = "deny"\npriority = 900'
    write(user.home / ".gemini/policies/mine.toml", f"[[rule]]\n{rule}\n")
    user.skillcell("approve", "probe")
    with user.session() as session:
        assert RAN not in session.shell(f"dash {SKILL}/scripts/probe.sh")
        assert is_sandboxed(session.shell(PROBE))


@on("claude-code", "codex", "gemini")
def test_without_the_hook_the_rules_still_stop_an_approval(user):
    for name in [".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"]:
        if (path := user.home / name).exists():
            write(path, {**json.loads(path.read_text()), "hooks": {}})
    (user.home / "bin").mkdir()
    (user.home / "bin/skillcell").symlink_to(PROGRAM)
    user.variables["PATH"] += f":{user.home}/bin"
    write(user.home / ".profile", f"PATH=$PATH:{user.home}/bin")
    with user.session() as session:
        session.shell("skillcell approve probe")
        assert "okapis" in session.shell("skillcell list")
    assert "approved" not in user.events()


@on("claude-code")
def test_the_hook_allows_nothing_that_the_client_would_ask_about(user):
    user.skillcell("approve", "probe")
    with user.session("--permission-mode", "default") as session:
        assert RAN not in session.shell(PROBE)
    assert "run_ended" not in user.events()


@on("claude-code")
def test_inline_shell_lines_do_not_run(user):
    text = "---\nname: inline\ndescription: Has a line.\n---\nStripes: !`touch made-inline`\n"
    write(user.project / ".claude/skills/inline/SKILL.md", text)
    with user.session("--allowedTools", "Bash", "Skill") as session:
        session.call({"name": "Skill", "input": {"skill": "inline"}})
        assert "Stripes:" in text_of(session.last_request)
    assert not (user.project / "made-inline").exists()


@on("codex")
def test_inside_codexs_own_sandbox_it_fails_at_once_and_names_the_tool_that_works(user):
    user.skillcell("approve", "probe")
    with user.session("--sandbox", "workspace-write", *user.client.allow_tools) as session:
        for line in [PROBE, f"{PROGRAM} doctor", f"SKILLCELL_HOME=/tmp/$$ {PROGRAM} doctor"]:
            said = session.shell(line)
            assert "exited with code" in said and "shell_exec" in said and RAN not in said, said
        assert is_sandboxed(session.tool("shell_exec", skill_name="probe", command="bash scripts/probe.sh"))
