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
        ("echo 'Please set PRESS_HOME'; false", &["--env", "PRESS_HOME=/a"][..]),
        ("OUT_DIR=a; test -d $OUT_DIR", &[]),
        ("test -d ${OUT_DIR:-a}", &[]),
        ("test -d $SKILL_DIR/a", &[]),
        ("echo $SCALE_ROOT", &[]),
    ] {
        assert_eq!(cell.exec(line, options)["hint"], json!(null), "{line}");
    }
}

#[test]
fn code_that_passes_over_a_hidden_env_file_gets_a_note() {
    let reads = "import os\nprint(open('.env').read() if os.path.isfile('.env') else 'none')";
    let cell = Cell::with(&[("reads.py", reads), ("other.py", "import os\nprint(len(os.environ) > 0)")]);
    cell.write("work/far/.env", "FRUIT=pear");
    assert_eq!(cell.run("reads.py", &[])["notes"], json!([]));
    cell.write("work/.env", "FRUIT=pear");
    for run in [cell.run("reads.py", &[]), cell.exec("python reads.py", &[])] {
        assert_eq!(run.stdout(), "none");
        run.assert_says("notes", "`.env` is hidden");
    }
    assert_eq!(cell.run("other.py", &[])["notes"], json!([]));
}
