//! The `review` and `decline` commands, with which a person judges a pending request.

use std::io::IsTerminal;

use serde_json::json;
use skillcell::internal::{covered_by, heading_of, open_request_ids};
use skillcell::{Answer, Error, ErrorCode, GrantTerms, Result, Review, Runtime};
use skillcell_format::printable_line;

use crate::approvals::{ONCE, terms};
use crate::args;
use crate::ask::Terminal;
use crate::display::{Display, cannot_write, copy_out, note};
use crate::review_text::ReviewText;

const PROMPT: &str = "Allow it? [o]nce, [a]lways (store a grant), [n]o, [f]ile PATH, [L]ater: ";

pub async fn review(runtime: &Runtime, options: args::Review, display: Display) -> Result<()> {
    if let (Some(id), Some(path)) = (&options.id, &options.file) {
        let file = runtime.review_file(id, path).await?;
        return if display.json {
            display.show(&file, String::new)
        } else {
            copy_out(ReviewText::for_output().file(&file).as_bytes())
        };
    }
    let terms = terms(options.expires_in);
    if let Some(id) = &options.id {
        return review_one(runtime, id, &terms, display).await;
    }
    let mut ids = open_request_ids(runtime).await?;
    match ids.first() {
        Some(newest) if display.json => return review_one(runtime, newest, &terms, display).await,
        None if display.json => {
            return Err(Error::new(
                ErrorCode::RequestNotFound,
                "No request is waiting.",
                "Run a skill first.",
            ));
        }
        None => return display.show(&(), || "No request is waiting.\n".into()),
        Some(_) => ids.reverse(),
    }
    while let Some(id) = ids.pop() {
        review_one(runtime, &id, &terms, display).await?;
        // A grant answers the other requests that it covers.
        let open = open_request_ids(runtime).await?;
        ids.retain(|id| open.contains(id));
    }
    Ok(())
}

pub async fn decline(runtime: &Runtime, id: &str, reason: Option<String>, display: Display) -> Result<()> {
    let request = runtime.decline_request(id, &reason.unwrap_or_default()).await?;
    display.show(&json!({ "approved": false, "request": request }), || format!("Declined:\n{request}"))
}

/// It asks on the terminal that it shows the code on. Where that is not so, it only shows.
async fn review_one(runtime: &Runtime, id: &str, terms: &GrantTerms, display: Display) -> Result<()> {
    let review = runtime.review_request(id).await?;
    if display.json {
        return display.show(&review, String::new);
    }
    let request = &review.request;
    let question = format!("{}\n{request}{}\n", heading_of(request), covered_by(request, terms, false));
    copy_out(format!("{}\n{question}", ReviewText::for_output().code(&review)).as_bytes())?;
    let is_shown = std::io::stdout().is_terminal();
    let Some(terminal) = is_shown.then(Terminal::open).flatten() else {
        let hint = format!(
            "There is no terminal to ask on. Answer with `skillcell approve --request {id}`, which takes `--once`, or `skillcell decline {id}`."
        );
        note("hint", &hint);
        return Ok(());
    };
    let outcome = ask(runtime, &terminal, &review, terms).await?;
    terminal.write(&format!("{outcome}\n\n")).map_err(cannot_write)
}

/// Applies the person's answer, and says what came of it.
async fn ask(runtime: &Runtime, terminal: &Terminal, review: &Review, terms: &GrantTerms) -> Result<String> {
    let (id, read) = (&review.request_id, async |prompt| terminal.read(prompt).await.map_err(cannot_write));
    loop {
        let line = read(PROMPT).await?.unwrap_or_default();
        let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
        match (word.to_lowercase().as_str(), rest.trim()) {
            ("o" | "once" | "y" | "yes", "") => {
                runtime.answer_request(id, Answer::Once("The user approved it once.".into())).await?;
                return Ok(format!("Approved. {ONCE} Ask for it again."));
            }
            ("a" | "always", "") => {
                let answer = Answer::AlwaysWithOffer("The user gave a grant.".into());
                runtime.answer_request_with(id, answer, terms.clone()).await?;
                return Ok("The grant is stored. Ask for the run again.".into());
            }
            ("n" | "no", "") => {
                let reason = read("Why? Whoever asked is told: ").await?.unwrap_or_default();
                return runtime.decline_request(id, &reason).await.map(|_| "Declined.".into());
            }
            ("f" | "file", path) => terminal.write(&file(runtime, id, path).await).map_err(cannot_write)?,
            ("" | "l" | "later", "") => return Ok("It still waits.".into()),
            _ => {}
        }
    }
}

async fn file(runtime: &Runtime, id: &str, path: &str) -> String {
    match runtime.review_file(id, path).await {
        Ok(file) => ReviewText::for_terminal().file(&file),
        Err(Error { message, hint, .. }) => {
            format!("{}\n", printable_line(&format!("{message} {}", hint.unwrap_or_default())))
        }
    }
}
