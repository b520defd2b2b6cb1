//! How engines, clusters and buckets are found and reached. The services are stand-ins.

use crate::cell::Cell;
use crate::stand_in::StandIn;

/// Its log is the file `requests`.
fn serving(cell: &Cell) -> StandIn {
    cell.write("requests", "");
    StandIn::start(include_str!("endpoints.py"), &cell.path("requests"))
}

#[test]
fn a_container_in_a_state_of_podmans_own_is_listed_and_removed() {
    let cell = Cell::with(&[]);
    let engine = serving(&cell);
    cell.configure(&format!("backend = 'container'\ncontainer.host = 'tcp://127.0.0.1:{}'", engine.port));
    cell.json(&["gc"]);
    assert!(cell.read("requests").contains("DELETE /containers/old"), "{}", cell.read("requests"));
    cell.configure("backend = 'container'\ncontainer.host = 'ssh://me@engine.invalid'");
    cell.exec("true", &[]).assert_says("error", "ssh -NL");
}

#[cfg(feature = "cluster")]
#[test]
fn a_cluster_is_reached_through_the_proxy_unless_it_is_exempt_and_a_conflict_is_tried_again() {
    for (host, exempt, proxied) in [("cluster.invalid", "other.invalid", true), ("127.0.0.1", "", false)] {
        let mut cell = Cell::with(&[]);
        let (web, cluster) = (crate::web::Web::serving(&mut cell), serving(&cell));
        cell.write(
            "kubeconfig",
            format!(
                "current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\nclusters: [{{name: a, cluster: {{server: 'http://{host}:{}'}}}}]",
                cluster.port
            ),
        );
        cell.configure("backend = 'kubernetes'");
        cell.variables.extend([
            ("KUBECONFIG", cell.shown("kubeconfig")),
            ("HTTPS_PROXY", web.company.clone()),
            ("NO_PROXY", exempt.into()),
        ]);
        cell.exec("true", &[]).assert_says("error", "past it");
        assert_eq!(
            (cell.read("requests").matches("POST").count(), !web.saw("proxied").is_empty()),
            (3, proxied)
        );
        if proxied {
            cell.variables.insert("NO_PROXY", "10.0.0.0/8, .invalid".into());
            cell.exec("true", &[]).assert_says("error", "does not answer");
            assert_eq!(web.saw("proxied"), [""; 0]);
        }
    }
}

#[cfg(feature = "cluster")]
#[test]
fn a_bucket_needs_no_bulk_delete_and_takes_its_keys_from_a_profile() {
    let mut cell = Cell::with(&[]);
    let bucket = serving(&cell);
    let endpoint = format!("endpoint_url = http://127.0.0.1:{}", bucket.port);
    cell.write(
        "config",
        format!("[profile team]\r\nregion = north\r\n{endpoint}\r\n[profile other]\nsso_session = a"),
    );
    cell.write("credentials", "[team]\naws_access_key_id = KEY\naws_secret_access_key = secret");
    cell.variables.extend([
        ("AWS_CONFIG_FILE", cell.shown("config")),
        ("AWS_SHARED_CREDENTIALS_FILE", cell.shown("credentials")),
        ("AWS_PROFILE", "team".into()),
        ("SKILLCELL_STORAGE_URL", "s3://bucket".into()),
        ("NO_PROXY", "127.0.0.1".into()),
    ]);
    cell.variables
        .extend(["AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL", "AWS_REGION"].map(|name| (name, String::new())));
    drop(crate::server::Server::start(&cell, &[]));
    let requests = cell.read("requests");
    let removal =
        requests.lines().find(|line| line.starts_with("DELETE")).unwrap_or_else(|| panic!("{requests}"));
    assert!(removal.contains("Credential=KEY/") && removal.contains("/north/s3"), "{removal}");
    cell.variables.insert("AWS_PROFILE", "other".into());
    cell.json(&["serve", "--listen", "127.0.0.1:0"]).assert_says("error", "export-credentials");
}
