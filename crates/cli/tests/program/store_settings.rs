//! A PostgreSQL server that `psql` can reach with some settings is reached with the same. `scripts/test-engines` runs these.

use std::process::Command;

use crate::cell::Cell;
use crate::stores::variable;

/// A server of its own, with a certificate as PostgreSQL's manual makes it. It stops when dropped.
struct Database {
    cell: Cell,
    port: u16,
}

impl Database {
    fn new() -> Self {
        let (cell, port) =
            (Cell::local(), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        cell.shell("chmod 755 . && install -d -o postgres data");
        let database = Self { cell, port };
        database.control("init --options --no-sync");
        for (file, name) in [("data/server", "localhost"), ("client", "postgres"), ("other", "localhost")] {
            database.cell.shell(&format!(
                "openssl req -new -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -out {file}.crt -keyout {file}.key"
            ));
        }
        database
            .cell
            .write("data/pg_hba.conf", "hostssl postgres all all trust\nhostssl template1 all all cert");
        let settings = format!(
            "port = {port}\nssl = on\nssl_ca_file = '{}'\nunix_socket_directories = ''",
            database.cell.shown("client.crt")
        );
        database.cell.write("data/postgresql.auto.conf", settings);
        database.cell.shell("chown postgres data/server.key");
        database.control("start");
        database
    }

    fn control(&self, words: &str) {
        let data = self.cell.shown("data");
        self.cell.shell(&format!(
            "{} --pgdata {data} --log {data}/log {words}",
            variable("SKILLCELL_TEST_PG_CTL")
        ));
    }

    /// Whether psql connects, and skillcell's error if it does not.
    fn connect(&mut self, place: &str, options: &str) -> (bool, Option<String>) {
        let (host, name) = place.split_once('/').unwrap();
        let url = format!(
            "postgres://postgres@{host}:{}/{name}?{}",
            self.port,
            options.replace('@', &self.cell.shown(""))
        );
        let psql = Command::new("psql").args(["-X", "-d", &url, "-c", "SELECT 1"]).output().unwrap();
        self.cell
            .variables
            .extend([("SKILLCELL_DATABASE_URL", url), ("SKILLCELL_SECRET_KEY", "k".repeat(32))]);
        (psql.status.success(), self.cell.json(&["token", "list"]).get("error").map(ToString::to_string))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.control("stop --mode immediate");
    }
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn certificates_are_judged_as_by_psql_and_never_more_loosely() {
    let mut database = Database::new();
    let (full, own) =
        ("sslmode=verify-full&sslrootcert=@data/server.crt", "sslcert=@client.crt&sslkey=@client.key");
    for (place, options, refusal) in [
        ("localhost/postgres", full, None),
        ("127.0.0.1/postgres", full, Some("verify-ca")),
        ("127.0.0.1/postgres", "sslmode=verify-ca&sslrootcert=@data/server.crt", None),
        ("localhost/postgres", "sslmode=verify-ca&sslrootcert=@other.crt", Some("sslrootcert=FILE")),
        ("localhost/template1", full, Some("sslcert=FILE")),
        ("localhost/template1", &format!("{full}&{own}"), None),
    ] {
        let (has_psql, error) = database.connect(place, options);
        assert_eq!(
            (has_psql, error.is_none()),
            (refusal.is_none(), refusal.is_none()),
            "{place} {options}: {error:?}"
        );
        assert!(error.as_deref().unwrap_or_default().contains(refusal.unwrap_or_default()), "{error:?}");
    }
    let (has_psql, error) =
        database.connect("127.0.0.1/postgres", "sslmode=require&sslrootcert=@data/server.crt");
    assert!(has_psql && error.is_some());
}
