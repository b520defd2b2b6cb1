//! What a result says when the sandbox has kept something from a script without an error.

use serde_json::json;

use crate::cell::Cell;

#[test]
fn a_hint_names_the_variable_that_should_say_where_a_program_is() {
    let script = "[ -n \"$PRESS_HOME\" ] || echo 'Please set PRESS_HOME to its folder.' >&2\nexit 1";
    let cell = Cell::with(&[("a.sh", script)]);
    cell.run("a.sh", &[]).assert_says("hint", "`PRESS_HOME` is not set");
    cell.exec("test -d \"${SCALE_ROOT}/scripts\"", &[]).assert_says("hint", "`SCALE_ROOT` is not set");
    for (line, options) in [
        ("echo Please set PRESS_HOME: $PRESS_HOME; false", &["--env", "PRESS_HOME=/a"][..]),
        ("APP_ROOT=a; test -d $APP_ROOT/b", &[]),
        ("for APP_ROOT in a; do test -d $APP_ROOT/b; done", &[]),
        ("test -d ${APP_ROOT:-a}/b", &[]),
        ("test -d $CLAUDE_PLUGIN_ROOT/absent", &[]),
        ("grep -r '$JAVA_HOME' .", &[]),
        ("python -c 'print(APP_ROOT)'", &[]),
        ("python -c '{}[\"APP_ROOT\"]'", &[]),
        ("echo $SCALE_ROOT/a", &[]),
        (": ${APP_HOME:=/a}; ls $APP_HOME/x", &[]),
        ("grep '$JAVA_HOME/bin' /etc/passwd", &[]),
        ("echo \\$APP_HOME/x; false", &[]),
        ("echo \"APP_HOME$APP_HOME not set, using the default\"; false", &[]),
        ("python -c 'import os; os.getenv(\"APP_ROOT\"); APP_ROOT'", &[]),
        ("python -c 'import os; os.environ[\"APP_HOME\"] = \"/\"; exit(\"APP_HOME must be set anew\")'", &[]),
    ] {
        assert_eq!(cell.exec(line, options)["hint"], json!(null), "{line}");
    }
}

#[test]
fn code_that_passes_over_a_hidden_env_file_gets_a_note() {
    let reads = "import os\nprint(open('.env').read() if os.path.isfile('.env') else 'none')";
    let cell = Cell::with(&[
        ("reads.py", reads),
        ("main.py", "import reads"),
        ("other.py", "SKIP = ('.git', '.env')  # No dotenv.\nprint('reads done', 'a'.endswith('.env'))"),
        ("beside.py", "from pathlib import Path\n(Path(__file__).parent / '.env').exists()"),
    ]);
    cell.write("work/far/.env", "FRUIT=pear");
    assert_eq!(cell.run("reads.py", &[])["notes"], json!([]));
    cell.write("work/.env", "FRUIT=pear");
    for run in [cell.run("reads.py", &[]), cell.exec("python main.py", &[])] {
        assert_eq!(run.stdout(), "none");
        run.assert_says("notes", "may load `.env`");
    }
    cell.write("work/far/away", "");
    cell.run("reads.py", &["--work-dir", "far"]).assert_says("notes", "may load `far/.env`");
    assert_eq!(cell.exec("echo .env >>.gitignore; rm .gitignore", &[])["notes"], json!([]));
    for script in ["other.py", "beside.py"] {
        assert_eq!(cell.run(script, &[])["notes"], json!([]), "{script}");
    }
    cell.shell("cd work && git init -q && git add -f .env");
    let tracked = cell.run("reads.py", &[]);
    assert_eq!((tracked.stdout(), &tracked["notes"]), ("FRUIT=pear", &json!([])));
}
