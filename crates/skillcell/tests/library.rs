//! The library in a program of its own, which is also the sandbox's launcher.

use std::fs;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use skillcell::{
    Access, Answer, ApprovalRequest, GrantPlace, RunProgress, RunRequest, RunStatus, Runtime, RuntimeBuilder,
};
use tempfile::TempDir;

fn builder(configuration: &str) -> (TempDir, RuntimeBuilder) {
    let root = tempfile::tempdir().unwrap();
    for folder in ["skills/demo", "work"] {
        fs::create_dir_all(root.path().join(folder)).unwrap();
    }
    fs::write(root.path().join("skills/demo/SKILL.md"), "---\ndescription: Does a thing.\n---\n").unwrap();
    fs::write(root.path().join("skills/demo/upper.sh"), "tr a-z A-Z <\"$1\" >out; cat").unwrap();
    fs::write(root.path().join("skillcell.toml"), configuration).unwrap();
    let builder =
        Runtime::builder().current_dir(root.path().join("work")).home(root.path()).skills("../skills");
    (root, builder)
}

#[tokio::test]
async fn without_an_approver_a_run_is_denied() {
    let (_root, builder) = builder("");
    let runtime = builder.build().unwrap();
    let result = runtime.run(RunRequest::script("demo", "upper.sh")).await.unwrap();
    assert_eq!((result.status, result.executed), (RunStatus::Denied, false));
    assert!(runtime.sessions().await.unwrap().is_empty());
    let output = runtime.toolbox().call("shell_exec", json!({"command": "true"})).await;
    assert_eq!(
        (output.is_error, &serde_json::from_str::<Value>(&output.text).unwrap()["status"]),
        (false, &json!("denied"))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_approver_sees_the_run_and_its_answer_decides() {
    let (_root, builder) = builder("");
    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen = asked.clone();
    let approver = move |request: &ApprovalRequest| {
        seen.lock().unwrap().push((
            request.runner.clone().unwrap(),
            request.args.clone(),
            request.timeout_seconds,
        ));
        if request.args == ["in"] {
            Answer::Always(String::new())
        } else {
            Answer::Deny("Not that file.".into())
        }
    };
    let runtime = builder.approver(approver).build().unwrap();
    let session = runtime.new_session().await.unwrap();
    session.put("in", &b"abc"[..]).await.unwrap();
    let run = |file| {
        runtime.run(
            RunRequest::script("demo", "upper.sh")
                .args([file])
                .session(session.id())
                .stdin("piped")
                .timeout_seconds(99),
        )
    };
    assert_eq!(run("other").await.unwrap().outcome, "Not that file.");
    assert_eq!(run("in").await.unwrap().stdout.as_deref(), Some("piped"));
    let mut text = String::new();
    session.open("out").await.unwrap().read_to_string(&mut text).unwrap();
    assert_eq!((text.as_str(), run("other").await.unwrap().executed), ("ABC", true));
    assert_eq!(
        *asked.lock().unwrap(),
        ["other", "in"].map(|file| ("bash".to_owned(), vec![file.to_owned()], 99))
    );
}

#[tokio::test]
async fn dropping_a_run_ends_it_and_still_sets_protected_paths_aside() {
    let (root, builder) = builder("[approval]\ndefault = 'allow'");
    let planted = root.path().join("work/.mcp.json");
    let until = async |wanted: bool| {
        while planted.exists() != wanted {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let runtime = builder.build().unwrap();
    tokio::select! {
        result = runtime.run(RunRequest::shell("touch .mcp.json; sleep 600").workspace(".").timeout_seconds(600)) => panic!("{result:?}"),
        () = until(true) => {}
    }
    tokio::time::timeout(Duration::from_secs(120), until(false)).await.unwrap();
}

#[tokio::test]
async fn runs_past_the_limit_wait_their_turn() {
    let (_root, builder) = builder("[limits]\nconcurrent_runs = 1\n[approval]\ndefault = 'allow'");
    let (runtime, steps) = (builder.build().unwrap(), Arc::new(Mutex::new(0)));
    let run = || {
        let steps = steps.clone();
        let count = move |progress: RunProgress<'_>| {
            *steps.lock().unwrap() += u8::from(progress == RunProgress::Queued)
        };
        runtime
            .run(RunRequest::shell("mkdir alone && sleep 1 && rmdir alone").workspace(".").on_progress(count))
    };
    let (first, second) = tokio::join!(run(), run());
    assert_eq!(
        (first.unwrap().status, second.unwrap().status, *steps.lock().unwrap()),
        (RunStatus::Success, RunStatus::Success, 1)
    );
}

#[tokio::test]
async fn a_future_cancels_a_run_and_the_result_says_so() {
    let (root, builder) = builder("[approval]\ndefault = 'allow'");
    let started = root.path().join("work/started");
    let signal = async move {
        while !started.exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let request = RunRequest::shell("echo early; touch started; sleep 600").workspace(".").cancel_on(signal);
    let result = builder.build().unwrap().run(request).await.unwrap();
    assert_eq!((result.status, result.stdout.as_deref()), (RunStatus::Cancelled, Some("early\n")));
}

#[tokio::test]
async fn a_pending_request_outlasts_a_refusal_and_is_approved_for_its_own_input_only() {
    let (_root, builder) = builder("");
    let runtime = builder.approver(|_: &ApprovalRequest| Answer::Later).build().unwrap();
    let request = || RunRequest::shell("cat").workspace(".").stdin("shown");
    let id = runtime.run(request()).await.unwrap().request_id.unwrap();
    for answer in [Answer::Deny("No.".into()), Answer::Later, Answer::Once("Yes.".into())] {
        assert_eq!(runtime.pending_request(&id).await.unwrap().request.stdin.as_deref(), Some("shown"));
        runtime.answer_request(&id, answer).await.unwrap();
    }
    assert!(runtime.pending_request(&id).await.is_err());
    assert_eq!(
        runtime.run(request().stdin_from(&b"other"[..])).await.unwrap().status,
        RunStatus::ApprovalRequired
    );
    assert_eq!(runtime.run(request()).await.unwrap().stdout.as_deref(), Some("shown"));
}

#[tokio::test]
async fn only_an_answer_that_names_the_offer_gives_ports_and_folders() {
    let data = tempfile::tempdir().unwrap();
    fs::write(data.path().join("a"), "private").unwrap();
    let answers =
        [(Answer::Once as fn(_) -> _, ""), (Answer::Always, ""), (Answer::AlwaysWithOffer, "private")];
    for (answer, expected) in answers {
        let (root, builder) = builder("");
        let approver = move |request: &ApprovalRequest| {
            assert!(request.offer.publish && request.question().contains("reading /"));
            answer(String::new())
        };
        let runtime = builder.approver(approver).build().unwrap();
        runtime
            .grant("demo", GrantPlace::Managed, Access::default().publish().read(data.path()))
            .await
            .unwrap();
        fs::write(root.path().join("skills/demo/changed.md"), "").unwrap();
        let read = RunRequest::program("cat").args([data.path().join("a").to_str().unwrap()]).skill("demo");
        assert_eq!(runtime.run(read).await.unwrap().stdout.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_cell_lasts_across_runs_until_it_is_stopped_or_its_runtime_goes() {
    let (root, builder) = builder("approval.default = 'allow'");
    let runtime = builder.build().unwrap();
    let session = runtime.new_session().await.unwrap();
    let run = async |line: &str| {
        let request = RunRequest::shell(line).skill("demo").session(session.id()).keep();
        runtime.run(request).await.unwrap()
    };
    let first = run("echo kept >/tmp/note").await.cell_id.unwrap();
    assert_eq!(run("cat /tmp/note").await.stdout.unwrap(), "kept\n");
    assert_eq!(runtime.cells().await.unwrap()[0].id, first);
    runtime.stop_cell(&first).await.unwrap();
    assert_eq!(run("cat /tmp/note").await.status, RunStatus::NonzeroExit);

    let held = run("exec 3>lock; flock 3; sleep 600 &").await.workspace.unwrap();
    let lock = fs::File::open(root.path().join(held).join("lock")).unwrap();
    assert!(lock.try_lock().is_err());
    drop((session, runtime));
    let freed = tokio::task::spawn_blocking(move || lock.lock());
    tokio::time::timeout(Duration::from_secs(60), freed).await.unwrap().unwrap().unwrap();
}
