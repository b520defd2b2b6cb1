//! The approval prompt. It talks to the controlling terminal, so piped input stays the script's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;

use rustix::termios::{self, LocalModes};
use skillcell::internal::LaterReview;
use skillcell::{Answer, ApprovalRequest, Approver, Error, ErrorCode, async_trait};

use crate::review_text::ReviewText;

const PROMPT: &str = "Allow it? [o]nce, [a]lways (store a grant), [v]iew the code, [N]o: ";

/// The approver that asks the person at the terminal.
pub struct Person;

#[async_trait]
impl Approver for Person {
    async fn decide(&self, request: &ApprovalRequest) -> Answer {
        let none =
            Error::new(ErrorCode::ResourceNotFound, "There is no code to show.", "Use `skillcell review`.");
        self.decide_with_review(request, Box::pin(async { Err(none) })).await
    }

    async fn decide_with_review(&self, request: &ApprovalRequest, review: LaterReview<'_>) -> Answer {
        let Some(terminal) = Terminal::open() else { return Answer::Later };
        ask(&terminal, request, review).await.unwrap_or(Answer::Later)
    }
}

async fn ask(terminal: &Terminal, request: &ApprovalRequest, review: LaterReview<'_>) -> io::Result<Answer> {
    let (question, mut review, mut code) = (request.question() + "\n", Some(review), String::new());
    terminal.write(&question)?;
    loop {
        match terminal.read(PROMPT).await?.unwrap_or_default().to_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => return Ok(Answer::Once("The user approved it once.".into())),
            "a" | "always" => return Ok(Answer::AlwaysWithOffer("The user gave a grant.".into())),
            "" | "n" | "no" => return Ok(Answer::Deny("The user said no.".into())),
            "v" | "view" => {
                if let Some(review) = review.take() {
                    code = match review.await {
                        Ok(review) => ReviewText::for_terminal().code(&review),
                        Err(error) => format!("{}\n", skillcell_format::printable_line(&error.to_string())),
                    };
                }
                terminal.write(&format!("\n{code}\n{question}"))?;
            }
            _ => {}
        }
    }
}

/// The controlling terminal, while a person can answer on it.
pub struct Terminal(File);

impl Terminal {
    pub fn open() -> Option<Self> {
        File::options().read(true).write(true).open("/dev/tty").ok().filter(is_ours).map(Self)
    }

    /// The text must be safe to print.
    pub fn write(&self, text: &str) -> io::Result<()> {
        (&self.0).write_all(text.as_bytes())
    }

    /// One line, without the spaces around it. `None` at the end of the input.
    pub async fn read(&self, prompt: &str) -> io::Result<Option<String>> {
        self.write(prompt)?;
        // A terminal gives one line at a time, so the buffer takes nothing of the next.
        let mut lines = BufReader::new(self.0.try_clone()?).lines();
        let line = tokio::task::spawn_blocking(move || lines.next().transpose()).await??;
        Ok(line.map(|line| line.trim().into()))
    }
}

/// False in a background job, and while a full-screen program, such as an agent, has the terminal.
pub fn is_ours(terminal: &impl AsFd) -> bool {
    termios::tcgetpgrp(terminal).is_ok_and(|group| group == rustix::process::getpgrp())
        && termios::tcgetattr(terminal).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}
