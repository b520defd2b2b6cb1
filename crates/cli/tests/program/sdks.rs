//! The official MCP SDKs as clients. `SKILLCELL_TEST_SDKS` names a virtual environment with the Python
//! package `mcp`, in which npm has also installed `@modelcontextprotocol/client`.

use std::process::Command;

use serde_json::{Value, json};

use crate::cell::{Cell, PROGRAM, available};
use crate::client::{LEGACY, MODERN};
use crate::server::Server;

const DRAW: &str = "import sys\nopen(sys.argv[1], 'wb').write(b'\\x89PNG\\r\\n\\x1a\\n')";

/// Each driver makes these calls, approves once when asked, and prints what it saw.
fn drive(program: impl Fn(&str) -> Command) {
    let sdks = std::env::var("SKILLCELL_TEST_SDKS");
    let ways = [LEGACY, MODERN].into_iter().flat_map(|version| [(version, false), (version, true)]);
    for (version, over_http) in ways.filter(|_| available(sdks.is_ok(), "SKILLCELL_TEST_SDKS")) {
        let (cell, sdks) = (Cell::with(&[]), sdks.as_deref().unwrap());
        let calls = json!([
            ["search_skills", {"query": "things"}],
            ["load_skill", {"skill_name": "demo"}],
            ["write_sandbox_file", {"path": "draw.py", "content": DRAW}],
            ["run_skill_script", {"skill_name": "demo", "script_name": "/workspace/draw.py", "args": ["a.png"]}],
            ["read_sandbox_file", {"path": "a.png"}],
        ]);
        let server = json!({"command": PROGRAM, "args": ["mcp", "--skills", cell.shown("skills")], "cwd": cell.shown("work"), "env": cell.variables});
        let mut job = json!({"server": server, "version": version, "calls": calls});
        let served = over_http.then(|| Server::start(&cell, &[]));
        if let Some(served) = &served {
            job["url"] = format!("http://{}/mcp", served.address).into();
            job["headers"] = json!({"Authorization": format!("Bearer {}", cell.token("a/approve"))});
        }
        let output = program(sdks).arg(job.to_string()).current_dir(sdks).output().unwrap();
        let seen: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        let text = |call: usize| {
            serde_json::from_str::<Value>(seen["contents"][call]["text"].as_str().unwrap()).unwrap()
        };
        assert_eq!((&seen["version"], &seen["tools"]), (&json!(version), &json!(11)));
        assert_eq!(
            (&text(0)["skills"][0]["name"], &text(1)["body"], &text(3)["files"][0]["path"]),
            (&json!("demo"), &json!("Do the thing.\n"), &json!("a.png"))
        );
        assert!(
            matches!(seen["questions"].as_array().unwrap().as_slice(), [only] if only.to_string().contains("/workspace/draw.py a.png"))
        );
        assert_eq!(
            (&seen["contents"][4]["mimeType"], &seen["contents"][4]["data"]),
            (&json!("image/png"), &json!("iVBORw0KGgo="))
        );
    }
}

#[test]
fn the_python_sdk_does_a_whole_job_on_both_generations_and_transports() {
    drive(|sdks| {
        let mut command = Command::new(format!("{sdks}/bin/python"));
        command.args(["-c", include_str!("sdk.py")]);
        command
    });
}

#[test]
fn the_typescript_sdk_does_a_whole_job_on_both_generations_and_transports() {
    drive(|_| {
        let mut command = Command::new("node");
        command.args(["--input-type=module", "-e", include_str!("sdk.mjs")]);
        command
    });
}
