//! State that the released program wrote still opens. `scripts/released_state.py` makes the fixture.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cell::Cell;
use crate::server::Server;

/// A cell with the released program's state, and what that program replied when it wrote it.
struct Released {
    cell: Cell,
    fixture: Value,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl Released {
    fn on_sqlite() -> Self {
        Self::restore(
            Cell::local(),
            include_str!("../released/sqlite.json"),
            include_str!("../released/sqlite.sql"),
        )
    }

    fn on_postgres_and_s3() -> Self {
        let (fixture, dump) =
            (include_str!("../released/postgres.json"), include_str!("../released/postgres.sql"));
        let released = Self::restore(Cell::local().shared(), fixture, dump);
        for (name, content) in released.fixture["objects"].as_object().unwrap() {
            released.cell.put_object(name, &hex::decode(text(content)).unwrap());
        }
        released
    }

    fn restore(cell: Cell, fixture: &str, dump: &str) -> Self {
        let released = Self { cell, fixture: serde_json::from_str(fixture).unwrap() };
        for (path, file) in released.fixture["files"].as_object().unwrap() {
            released.restore_file(&released.relocate(path), file);
        }
        // The trail's hashes cover its paths, so it stays as it was written.
        let relocate_row = |row: &str| {
            let table = row.split([' ', '.', '"']).take(4).last();
            if matches!(table, Some("grants" | "requests")) { released.relocate(row) } else { row.into() }
        };
        released.cell.sql(&Vec::from_iter(dump.lines().map(relocate_row)).join("\n"));
        // A request lasts for an hour.
        released.cell.sql("UPDATE requests SET expires_at = 4000000000");
        released
    }

    fn restore_file(&self, path: &str, file: &Value) {
        if let Some(target) = file["link"].as_str() {
            return self.cell.link(path, target);
        }
        match file["text"].as_str() {
            Some(content) => self.cell.write(path, content),
            None => fs::create_dir_all(self.cell.path(path)).unwrap(),
        }
        let mode = u32::from_str_radix(text(&file["mode"]), 8).unwrap();
        fs::set_permissions(self.cell.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Puts this cell's folders for the fixture's, and likewise the skill ids and file names that are hashes of them.
    fn relocate(&self, stored: &str) -> String {
        let mut stored = stored.to_owned();
        for (folder, digits) in [("skills/demo", 10), ("skills/other", 10), ("work/.agents/skills/kept", 32)]
        {
            let old = format!("{}/{folder}", text(&self.fixture["root"]));
            let [old, new] = [old, self.cell.shown(folder)].map(|path| hex::encode(Sha256::digest(path)));
            stored = stored.replace(&old[..digits], &new[..digits]);
        }
        stored.replace(&format!("{}/", text(&self.fixture["root"])), &self.cell.shown(""))
    }

    fn check_command_line(&self) {
        let (cell, before) = (&self.cell, &self.fixture["command_line"]);
        assert_holds(&cell.json(&["log"])["events"], &before["events"]);

        let run = cell.json(&["run", "demo", "a.sh", "--session", text(&before["run"]["session_id"])]);
        assert_eq!((run.stdout(), &run["timeout_seconds"]), ("16 kept", &json!(60)));
        assert_eq!(cell.json(&["approvals", "list"])["grants"][0]["hosts"], json!(["api.example.com"]));
        assert_eq!(cell.json(&["run", "demo", "never.sh"]).status(), "denied");
        assert_eq!(cell.json(&["list"]).each("skipped", "code"), ["skill_disabled"]);

        assert_eq!(cell.json(&["review", text(&before["request_id"])])["script"]["path"], "a.sh");
        assert_eq!(cell.json(&["approve", "--request", text(&before["request_id"])])["exit"], 0);
        assert_eq!(cell.json(&["run", "other", "a.sh"]).stdout(), "other");
        assert_eq!(cell.json(&["log", "--verify"])["ok"], true);
    }

    fn check_server(&self) {
        let (server, before) = (Server::start(&self.cell, &[]), &self.fixture["server"]);
        let (token, session) = (text(&before["token"]), text(&before["run"]["session_id"]));
        let result = &before["run"];
        assert_holds(&server.get(token, &format!("/v1/runs/{}", text(&result["run_id"]))), result);
        assert_holds(&server.get(token, "/v1/policy"), &before["policy"]);

        assert_eq!(
            server.get(token, "/v1/runs?status=success").each("runs", "run_id")[0],
            text(&result["run_id"])
        );

        let run = |request| server.call(token, "POST /v1/runs", request);
        let script = json!({"skill_name": "sent", "script_name": "a.sh", "session_id": session});
        assert_eq!(run(script).stdout(), "32 served");
        let line = json!({"skill_name": "sent", "command": "readlink link; cat link", "session_id": session});
        assert_eq!(run(line).stdout(), "folder/file\ninner");
        assert_eq!(run(json!({"skill_name": "other", "script_name": "a.sh"})).status(), "denied");
        assert_eq!(server.get(token, "/v1/audit/verification")["ok"], true);
    }
}

/// `now` has all that `before` had. Its objects can have more fields.
#[track_caller]
fn assert_holds(now: &Value, before: &Value) {
    match (now, before) {
        (Value::Object(now), Value::Object(before)) => {
            for (name, value) in before {
                assert_holds(now.get(name).unwrap_or_else(|| panic!("no {name} in {now:#?}")), value);
            }
        }
        (Value::Array(now), Value::Array(before)) if now.len() == before.len() => {
            for (now, before) in now.iter().zip(before) {
                assert_holds(now, before);
            }
        }
        _ => assert_eq!(now, before),
    }
}

#[test]
fn grants_secrets_sessions_requests_settings_and_the_trail_are_kept() {
    Released::on_sqlite().check_command_line();
}

#[test]
fn a_servers_tokens_uploads_policy_and_runs_are_kept() {
    Released::on_sqlite().check_server();
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn the_same_is_kept_in_postgres_and_s3() {
    let released = Released::on_postgres_and_s3();
    released.check_command_line();
    released.check_server();
}

#[test]
fn a_lock_still_restores_its_skill() {
    let cell = Released::on_sqlite().cell;
    let lock = cell.read("work/skillcell.lock");
    cell.shell("rm -r work/.agents");
    assert_eq!(cell.json(&["sync", "--frozen"]).each("skills", "status"), ["installed"]);
    assert_eq!((&cell.json(&["verify"])["exit"], cell.read("work/skillcell.lock")), (&json!(0), lock));
}

#[test]
fn the_record_of_an_install_still_lets_sync_remove_what_the_lock_has_dropped() {
    let cell = Released::on_sqlite().cell;
    cell.write("work/skillcell.lock", "version = 1\n");
    assert_eq!(cell.json(&["sync"]).each("skills", "status"), ["removed"]);
}
