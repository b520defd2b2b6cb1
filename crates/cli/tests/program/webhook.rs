//! The operator's webhook hears of requests and answers.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::answers::Team;
use crate::cell::{Cell, wait_until};
use crate::server::Server;

/// 32 times the byte `k`.
const SECRET: &str = "whsec_a2tra2tra2tra2tra2tra2tra2tra2tra2tra2tra2s=";

/// One request to the receiver, which has not been answered yet.
struct Delivery {
    stream: TcpStream,
    headers: HashMap<String, String>,
    body: String,
}

impl Delivery {
    fn next(receiver: &TcpListener) -> Self {
        let mut accepted = None;
        wait_until(|| {
            accepted = receiver.accept().ok();
            accepted.is_some()
        });
        let mut reader = BufReader::new(accepted.unwrap().0);
        let head = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let headers: HashMap<_, _> = head
            .filter_map(|line| {
                line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            })
            .collect();
        let mut body = String::new();
        (&mut reader).take(headers["content-length"].parse().unwrap()).read_to_string(&mut body).unwrap();
        Self { stream: reader.into_inner(), headers, body }
    }

    fn reply(self, status: u16) -> Value {
        self.reply_with(status, "Connection: close")
    }

    fn reply_with(mut self, status: u16, header: &str) -> Value {
        write!(self.stream, "HTTP/1.1 {status} X\r\n{header}\r\nContent-Length: 0\r\n\r\n").unwrap();
        serde_json::from_str(&self.body).unwrap()
    }

    /// As OpenSSL works it out.
    fn is_signed(&self, cell: &Cell) -> bool {
        cell.write(
            "signed",
            format!("{}.{}.{}", self.headers["webhook-id"], self.headers["webhook-timestamp"], self.body),
        );
        let expected =
            cell.shell(&format!("openssl dgst -sha256 -hmac {} -binary signed | base64", "k".repeat(32)));
        self.headers["webhook-signature"] == format!("v1,{expected}")
    }
}

fn team() -> (Team, TcpListener) {
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    receiver.set_nonblocking(true).unwrap();
    let toml =
        format!("[notify]\nwebhook = 'http://{}/hook'\nsecret = '{SECRET}'", receiver.local_addr().unwrap());
    (Team::new(&toml), receiver)
}

#[test]
fn it_is_told_again_until_it_takes_a_signed_notice_that_holds_nothing_of_the_work() {
    let (team, receiver) = team();
    // The receiver answers nothing yet, and the run does not wait for it.
    let request = team.ask(0, &["private-argument"]);
    let first = Delivery::next(&receiver);
    let id = first.headers["webhook-id"].clone();
    assert!(
        first.is_signed(&team.cell)
            && !first.body.contains("private-argument")
            && !first.body.contains("echo ran")
    );
    first.reply(503);
    let second = Delivery::next(&receiver);
    assert_eq!(second.headers["webhook-id"], id);
    let told = second.reply(204);
    assert!(request.ends_with(told["data"]["request_id"].as_str().unwrap()));
    assert_eq!(
        [&told["type"], &told["data"]["tenant"], &told["data"]["user"]],
        ["request.pending", "t", "one"]
    );

    // The same request again is no news.
    team.ask(0, &["private-argument"]);
    team.post(&request, json!({"approve": false, "reason": "Not now"}));
    let told = Delivery::next(&receiver).reply(200);
    assert_eq!([&told["type"], &told["data"]["reason"]], ["request.declined", "Not now"]);
}

#[test]
fn a_receiver_can_put_a_notice_off_or_refuse_it_for_good() {
    let (team, receiver) = team();
    let in_an_hour = UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600;
    team.ask(0, &[]);
    Delivery::next(&receiver).reply_with(429, "Retry-After: 5000");
    wait_until(|| team.cell.count(&format!("notices WHERE due_at > {in_an_hour}")) == 1);
    team.cell.sql("UPDATE notices SET due_at = 0");
    Delivery::next(&receiver).reply(410);
    wait_until(|| team.cell.count("notices") == 0);
}

#[test]
fn a_notice_outlasts_its_server() {
    let (team, receiver) = team();
    team.ask(0, &[]);
    let (cut_off, Team { server, cell, .. }) = (Delivery::next(&receiver), team);
    drop(server);
    cell.sql("UPDATE notices SET due_at = 0");
    let _server = Server::start(&cell, &[]);
    assert_eq!(Delivery::next(&receiver).body, cut_off.body);
}

#[test]
fn a_server_refuses_to_start_with_a_wrong_address_or_secret_and_repeats_neither() {
    let cell = Cell::with(&[]);
    for (settings, problem) in [
        (format!("webhook = 'ftp://hunter2'\nsecret = '{SECRET}'"), "`webhook`"),
        ("webhook = 'http://127.0.0.1:0'\nsecret = 'hunter2'".into(), "`secret`"),
        ("webhook = 'http://127.0.0.1:0'".into(), "`secret`"),
    ] {
        cell.configure(&format!("[notify]\n{settings}"));
        let refused = cell.json(&["serve", "--listen", "127.0.0.1:0"]);
        refused.assert_says("error", problem);
        assert!(refused.code() == "invalid_config" && !refused.to_string().contains("hunter2"));
    }
}
