//! One real error for each code, with its exit code or HTTP status.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use skillcell::{Error, ErrorCode};

use super::assert_json_snapshot;
use crate::cell::{Cell, Reply, manifest, wait_until};
use crate::server::Server;

/// The errors that have been provoked in one cell, by code.
struct Errors {
    cell: Cell,
    by_code: BTreeMap<String, Value>,
}

impl Errors {
    #[track_caller]
    fn add(&mut self, code: &str, reply: Reply) {
        assert_eq!(reply.code(), code, "{:#}", reply.0);
        self.by_code.insert(code.into(), reply.0);
    }

    #[track_caller]
    fn of_command(&mut self, code: &str, line: &str) {
        self.add(code, self.cell.json(&Vec::from_iter(line.split(' '))));
    }

    fn provoke_in_reading(&mut self) {
        self.cell.write("skills/demo/logo.png", b"\x89PNG\0\0");
        self.cell.write("skills/narrow/SKILL.md", manifest("narrow", "allowed_tools: [load_skill]\n"));
        self.cell.write("skills/bare/SKILL.md", "No frontmatter.");
        self.cell.link("skills/dangling/SKILL.md", "nothing");
        self.cell.skill("off", &[]);
        self.cell.configure("[skills.off]\nenabled = false");
        self.of_command("skill_not_found", "show demi");
        self.of_command("skill_unreadable", "pack ../skills/dangling");
        self.of_command("invalid_manifest", "pack ../skills/bare");
        self.of_command("invalid_path", "read demo ../other");
        self.of_command("resource_not_found", "read demo nothing.md");
        self.of_command("resource_not_text", "read demo logo.png");
        self.of_command("tool_not_allowed", "read narrow SKILL.md");

        // No call fails with this code. It is why a listing leaves a skill out.
        let listing = self.cell.json(&["list"]);
        let mut skipped = listing["skipped"].as_array().unwrap().iter();
        let disabled = skipped.find(|skill| skill["code"] == "skill_disabled").unwrap();
        self.by_code.insert("skill_disabled".into(), json!({"skipped": [disabled]}));
    }

    fn provoke_in_running(&mut self) {
        self.cell.skill("demo", &[("folder.py/file", ""), ("odd", "#!/usr/bin/env no-such-interpreter\n")]);
        let needs_key = manifest("keyed", "metadata: {openclaw: {requires: {env: [API_KEY]}}}\n");
        self.cell.skill("keyed", &[("SKILL.md", &needs_key), ("a.sh", "echo $API_KEY")]);
        let own_index = "--extra-index-url https://packages.example.com/simple\nalpha";
        self.cell.skill("indexed", &[("requirements.txt", own_index), ("a.py", "import alpha")]);
        self.of_command("invalid_script", "run demo SKILL.md --yes");
        self.of_command("script_not_found", "run demo b.sh --yes");
        self.of_command("script_unreadable", "run demo folder.py --yes");
        self.of_command("runner_missing", "run demo odd --yes");
        self.of_command("environment_failed", "run indexed a.py --yes");
        self.of_command("invalid_arguments", "run demo a.sh --yes --timeout 0");
        self.of_command("secret_missing", "run keyed a.sh --yes");
        self.of_command("sandbox_unavailable", "run demo a.sh --yes --backend disabled");
        self.of_command("session_not_found", "run demo a.sh --yes --session nothing");
        self.of_command("cell_not_found", "stop nothing");
        self.of_command("request_not_found", "approve --request nothing");
    }

    fn provoke_in_installing(&mut self) {
        self.cell.write("work/vendor/kept/SKILL.md", manifest("kept", ""));
        self.cell.write("work/empty/notes.md", "");
        self.of_command("invalid_archive", "add ./empty");
        self.cell.json(&["add", "./vendor/kept"]);
        self.cell.write("work/.agents/skills/kept/edit.md", "");
        self.of_command("local_changes", "add ./vendor/kept");
        self.cell.shell("rm -r work/.agents && touch work/vendor/kept/new.md");
        self.of_command("digest_mismatch", "sync");
        self.cell.shell("rm -r work/vendor");
        self.of_command("source_unavailable", "sync");
    }

    fn provoke_in_serving(&mut self) {
        let limits = "limits = { concurrent_runs = 1, queued_runs = 1 }\nquotas.sessions = 1";
        self.cell.configure(&format!("approval.default = 'allow'\n{limits}"));
        let (token, server) = (self.cell.token("a/run/ann"), Server::start(&self.cell, &[]));
        self.add("unauthorized", server.get("wrong", "/v1/skills"));
        self.add("forbidden", server.get(&token, "/v1/audit"));
        self.add("route_not_found", server.get(&token, "/v1/nothing"));
        self.add("run_not_found", server.get(&token, "/v1/runs/nothing"));
        let called = server.call(&token, "POST /v1/tools/nothing", json!({}));
        self.add("unknown_tool", Reply(serde_json::from_str(called.text("text")).unwrap()));
        self.add("too_large", server.send(&token, "POST /v1/runs", "", &vec![b' '; (16 << 20) + 1]).json());

        let session = server.new_session(&token);
        self.add("quota_exceeded", server.call(&token, "POST /v1/sessions", json!({})));
        let run = server.going(&token, &session, "echo started; sleep 1000");
        self.add("session_busy", server.call(&token, &format!("DELETE /v1/sessions/{session}"), json!({})));
        let queue = || server.exec(&token, "true", json!({"session_id": session, "wait_seconds": 0}));
        wait_until(|| queue()["http"] == 429);
        self.add("overloaded", queue());
        server.call(&token, &format!("DELETE {run}"), json!({}));
    }

    fn provoke_in_starting(&mut self) {
        self.cell.configure("version = 1000");
        self.of_command("invalid_config", "list");
        self.cell.configure("");
        self.cell.shell("rm state/state/state.db* && touch state/state/state.db");
        self.of_command("storage_failed", "log");
    }
}

/// The library's schema lists them.
fn all_codes() -> BTreeSet<String> {
    let cell = Cell::local();
    let mut document = Server::start(&cell, &[]).get("", "/openapi.json").0;
    serde_json::from_value(document["components"]["schemas"]["ErrorCode"]["enum"].take()).unwrap()
}

#[test]
fn every_code_has_its_json() {
    let mut errors = Errors { cell: Cell::local(), by_code: BTreeMap::new() };
    errors.cell.skill("demo", &[("a.sh", "true")]);
    errors.provoke_in_reading();
    errors.provoke_in_running();
    errors.provoke_in_installing();
    errors.provoke_in_serving();
    errors.provoke_in_starting();
    // Only a panic in a handler gives this code, so its JSON is the library's and its words are the test's.
    errors.add("internal", Reply(json!({"error": Error::new(ErrorCode::Internal, "[MESSAGE]", "[HINT]")})));

    assert_eq!(BTreeSet::from_iter(errors.by_code.keys().cloned()), all_codes());
    assert_json_snapshot(&errors.cell, "errors", &json!(errors.by_code));
}
