//! The approval prompt. It talks to the controlling terminal, so piped input stays the script's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;

use rustix::termios::{self, LocalModes};
use skillcell::{Answer, ApprovalRequest, Approver, async_trait};

/// The approver that asks the person at the terminal.
pub struct Person;

#[async_trait]
impl Approver for Person {
    async fn decide(&self, request: &ApprovalRequest) -> Answer {
        let Some(terminal) = File::options().read(true).write(true).open("/dev/tty").ok().filter(is_ours)
        else {
            return Answer::Later;
        };
        let question = request.question() + "\n";
        tokio::task::spawn_blocking(move || ask(terminal, &question))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or(Answer::Later)
    }
}

/// False in a background job, and while a full-screen program, such as an agent, has the terminal.
pub fn is_ours(terminal: &impl AsFd) -> bool {
    termios::tcgetpgrp(terminal).is_ok_and(|group| group == rustix::process::getpgrp())
        && termios::tcgetattr(terminal).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}

fn ask(mut terminal: File, question: &str) -> io::Result<Answer> {
    terminal.write_all(question.as_bytes())?;
    let mut lines = BufReader::new(terminal.try_clone()?).lines();
    loop {
        terminal.write_all(b"Allow it? [o]nce, [a]lways (store a grant), [N]o: ")?;
        return Ok(match lines.next().transpose()?.unwrap_or_default().trim().to_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => Answer::Once("The user approved it once.".into()),
            "a" | "always" => Answer::AlwaysWithOffer("The user gave a grant.".into()),
            "" | "n" | "no" => Answer::Deny("The user said no.".into()),
            _ => continue,
        });
    }
}
