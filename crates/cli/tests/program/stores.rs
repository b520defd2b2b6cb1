//! The PostgreSQL and the S3 store that `scripts/engines/with` has started.

use std::process::Command;

use crate::cell::Cell;
use crate::remote::ask;

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("scripts/test-engines sets {name}"))
}

#[track_caller]
pub fn psql(database: &str, statements: &str) -> String {
    let output = Command::new("psql").args(["-XAtq", "-d", database, "-c", statements]).output().unwrap();
    assert!(output.status.success(), "{statements}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Cell {
    fn store_name(&self) -> String {
        format!("test_{}", &skillcell_backends::name_for(&self.path(""))[..12])
    }

    /// With a database and a folder of the bucket to itself.
    pub fn shared(mut self) -> Self {
        let (name, host, authority) = (self.store_name(), variable("PGHOST"), variable("PGSSLROOTCERT"));
        psql("postgres", &format!("CREATE DATABASE {name}"));
        let url = format!(
            "postgres://postgres:{}@{host}/{name}?sslmode=verify-full&sslrootcert={authority}",
            variable("PGPASSWORD")
        );
        self.variables.extend([
            ("SKILLCELL_DATABASE_URL", url),
            ("SKILLCELL_STORAGE_URL", format!("s3://test/{name}")),
            ("SKILLCELL_SECRET_KEY", "k".repeat(32)),
        ]);
        self
    }

    pub fn is_shared(&self) -> bool {
        self.variables.contains_key("SKILLCELL_DATABASE_URL")
    }

    /// What marks its sandboxes.
    pub fn owner(&self) -> String {
        match self.is_shared() {
            true => {
                skillcell_backends::name_for(&format!("{}:5432/{}", variable("PGHOST"), self.store_name()))
            }
            false => {
                skillcell_backends::name_for(&(rustix::system::uname().nodename(), self.path("state/state")))
            }
        }
    }

    /// The name and size of each of its objects.
    fn listed_objects(&self) -> Vec<(String, u64)> {
        let listed = s3("GET", &format!("?list-type=2&prefix={}", self.store_name()));
        let field = |object: &str, name: &str| {
            object.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned()
        };
        let objects = listed.split("<Contents>").skip(1);
        objects.map(|object| (field(object, "Key"), field(object, "Size").parse().unwrap())).collect()
    }

    /// The size of each of its objects.
    pub fn objects(&self) -> Vec<u64> {
        self.listed_objects().into_iter().map(|(_, size)| size).collect()
    }

    /// Adds an object behind the program's back.
    pub fn put_object(&self, name: &str, content: &[u8]) {
        self.write("object", content);
        let body =
            format!("-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --data-binary @{}", self.shown("object"));
        s3(&format!("PUT {body}"), &format!("/{}/{name}", self.store_name()));
    }

    /// Removes the one object of this size behind the program's back.
    pub fn lose_object(&self, size: u64) {
        let (name, _) = self.listed_objects().into_iter().find(|object| object.1 == size).unwrap();
        s3("DELETE", &format!("/{name}"));
    }
}

/// `method` can be followed by options for curl.
fn s3(method: &str, rest: &str) -> String {
    let signed = "--aws-sigv4 aws:amz:$AWS_REGION:s3 -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY";
    ask(&format!("curl -sf -X {method} {signed} \"$AWS_ENDPOINT_URL/test{rest}\""))
}
