//! The Kubernetes backend's own settings and faults, and the chart. `scripts/test-engines` runs these.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::cell::{Cell, wait_until};
use crate::remote::ask;
use crate::server::{Client, Server};
use crate::stores::variable;

fn as_admin(line: &str) -> String {
    ask(&format!("export KUBECONFIG=$SKILLCELL_TEST_ADMIN; {line}"))
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_pod_has_its_limits_and_runtime_class_and_no_script_reaches_the_pods_network() {
    let cell = Cell::with(&[]);
    as_admin(
        "echo '{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: other}, handler: crun}' | sed '1i ---' | kubectl apply -f -",
    );
    cell.configure(
        "limits.cpus = 1\n[kubernetes]\nruntime_class = 'other'\nlimits.ephemeral-storage = '1Gi'",
    );
    let listener = TcpListener::bind((variable("NODE"), 0)).unwrap();
    let fetch =
        format!("curl -s --noproxy \"*\" --http0.9 -m 5 {} || echo blocked", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = (std::io::Read::read(&mut stream, &mut [0; 1000]), stream.write_all(b"reached\n"));
        }
    });
    let script = cell.exec(&fetch, &["--session", &cell.new_session(), "--memory", "256"]);
    // The chart's NetworkPolicy is in place, and nothing here enforces it.
    assert_eq!((script.stdout(), &*cell.beside_guest(&fetch)), ("blocked", "reached\n"));

    let pod: Value =
        serde_json::from_str(&ask(&format!("kubectl get pod {} -o json", cell.sandbox()))).unwrap();
    assert_eq!(pod["spec"]["runtimeClassName"], "other");
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"],
        json!({"cpu": "1", "memory": "512Mi", "ephemeral-storage": "1Gi"})
    );
    let status = cell.beside_guest(
        "grep -E \"^(Uid|CapBnd|NoNewPrivs|Seccomp):\" /proc/1/status; test ! -e /var/run/secrets",
    );
    assert_eq!(
        Vec::from_iter(status.split_whitespace()).join(" "),
        "Uid: 1000 1000 1000 1000 CapBnd: 0000000000000000 NoNewPrivs: 1 Seccomp: 2"
    );
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_pod_that_cannot_start_gives_the_reason_and_is_removed() {
    as_admin(
        "echo '{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: absent}, handler: absent}' | sed '1i ---' | kubectl apply -f -",
    );
    let cell = Cell::with(&[]);
    for (setting, words) in [
        ("node_selector.disk = 'none'", "cannot be scheduled: Unschedulable: 0/1 nodes"),
        ("requests.cpu = '500'", "Insufficient cpu"),
        ("image = 'localhost:1/none:1'", "image cannot be pulled"),
        ("image = 'localhost/pause:1'", "/usr/local/bin/skillcell"),
        ("runtime_class = 'unknown'", "RuntimeClass"),
        ("runtime_class = 'absent'", "no runtime for"),
        ("tolerations = [{ kye = 'a', operator = 'Exists' }]", "kye"),
        ("namespace = 'default'", "forbidden"),
    ] {
        cell.configure(&format!("[kubernetes]\nschedule_seconds = 1\nstart_seconds = 100000\n{setting}"));
        let refused = cell.exec("true", &[]);
        assert_eq!(refused.code(), "sandbox_unavailable");
        refused.assert_says("error", words);
    }
    assert_eq!(cell.sandboxes(), [""; 0]);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn each_session_takes_its_own_pod_from_the_pool_which_fills_again() {
    let cell = Cell::with(&[]);
    cell.configure("approval.default = 'allow'");
    let (token, server) = (cell.token("a/run"), Server::start(&cell, &[]));
    let pool = || {
        let ready = "--no-headers -o custom-columns=:metadata.name,:status.containerStatuses[0].ready | awk '/true/ {print $1}'";
        let listed =
            ask(&format!("kubectl get pods -l skillcell-pool,skillcell-owner={} {ready}", cell.owner()));
        Vec::from_iter(listed.lines().map(String::from))
    };
    wait_until(|| pool().len() == 2);
    let warm = pool();
    let run =
        || server.exec(&token, "true", json!({"session_id": server.new_session(&token)})).stdout().len();
    std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(run)).map(|thread| thread.join().unwrap()));
    assert_eq!(cell.sandboxes(), warm);
    wait_until(|| pool().len() == 2);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_server_that_stops_removes_warm_pods_that_have_not_started() {
    let cell = Cell::with(&[]);
    cell.configure("[kubernetes]\nschedule_seconds = 0\nnode_selector.disk = 'none'");
    let mut server = Server::start(&cell, &[]);
    let count = |more: &str| {
        ask(&format!("kubectl get pods -o name -l skillcell-owner={}{more}", cell.owner())).lines().count()
    };
    wait_until(|| count(",skillcell-pool") == 2);
    server.signal(rustix::process::Signal::TERM);
    assert!(server.process.wait().unwrap().success());
    wait_until(|| count("") == 0);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn the_role_allows_nothing_more_and_the_namespace_takes_only_restricted_pods() {
    for wish in [
        "get secrets",
        "create pods -n default",
        "list pods -A",
        "get pods --subresource log",
        "update pods",
        "patch namespaces",
    ] {
        assert_eq!(ask(&format!("kubectl auth can-i {wish} 2>/dev/null || true")), "no\n", "{wish}");
    }
    assert!(
        ask("kubectl run plain --image localhost/pause:1 --dry-run=server 2>&1 || true")
            .contains("violates PodSecurity \"restricted")
    );
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn the_chart_serves_from_two_pods_and_leaves_nothing_when_it_is_scaled_down() {
    let cell = Cell::local().shared();
    let url = cell.variables["SKILLCELL_DATABASE_URL"].replace(&variable("PGSSLROOTCERT"), "/trust/node.crt");
    let ours = cell
        .variables
        .iter()
        .filter(|(name, _)| name.contains("STORAGE") || name.contains("SECRET"))
        .map(|(name, value)| (name.to_string(), value.clone()));
    let lines = std::env::vars()
        .filter(|(name, _)| name.starts_with("AWS_") && name != "AWS_CA_BUNDLE")
        .chain(ours)
        .chain([("SKILLCELL_DATABASE_URL".into(), url)]);
    cell.write("secret", String::from_iter(lines.map(|(name, value)| format!("{name}={value}\n"))));
    let values = json!({
        "image": variable("SKILLCELL_TEST_IMAGE"), "config": "[approval]\ndefault = 'allow'",
        "sandboxes": {"settings": {"warm_pods": 1, "requests": {"cpu": "10m"}, "tolerations": [{"key": "sandboxes", "operator": "Exists"}]}},
        "server": {"volumes": [{"name": "trust", "configMap": {"name": "trust"}}], "volumeMounts": [{"name": "trust", "mountPath": "/trust"}]},
    });
    cell.write("values.json", values.to_string());
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");
    as_admin(&format!(
        "set -e; cd {}; kubectl create namespace real; kubectl label namespace real pod-security.kubernetes.io/enforce=restricted
        kubectl -n real create secret generic skillcell --from-env-file secret; kubectl -n real create configmap trust --from-file $PGSSLROOTCERT
        helm install skillcell {chart} -n real -f values.json; kubectl -n real rollout status deploy/skillcell --timeout 100s",
        cell.shown("")
    ));
    let token =
        as_admin("kubectl -n real exec deploy/skillcell -- skillcell token create --tenant acme --role run");
    let addresses = as_admin("kubectl -n real get pods -o jsonpath='{.items[*].status.podIP}'");
    let [a, b] = Vec::from_iter(addresses.split(' ').map(|ip| Client { address: format!("{ip}:8750") }))
        .try_into()
        .ok()
        .unwrap();
    let (token, session) = (token.trim(), a.new_session(token.trim()));
    for (replica, expected) in [(&a, "1"), (&b, "2")] {
        let body = json!({"command": "echo >>lines; wc -l <lines", "session_id": session}).to_string();
        let run =
            replica.send(token, "POST /v1/runs", "Host: skillcell.real.svc:8750\r\n", body.as_bytes()).json();
        assert_eq!((run.stdout(), run.text("isolation")), (expected, "kubernetes"));
    }
    as_admin("kubectl -n real scale deploy/skillcell --replicas 0");
    wait_until(|| {
        as_admin("kubectl -n real get pods -o name; kubectl -n skillcell-sandboxes get pods -o name")
            .is_empty()
    });
}
