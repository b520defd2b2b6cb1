//! The `token` commands, which make, list and revoke a server's tokens.

use serde_json::json;
use skillcell::{Result, Runtime, internal};

use crate::args::Token;
use crate::display::{Display, note, table, when};

pub async fn manage(runtime: &Runtime, command: Token, display: Display) -> Result<()> {
    match command {
        Token::Create { tenant, role, user, expires_in } => {
            let (secret, token) =
                internal::create_token(runtime, tenant.as_deref(), &user, role, expires_in).await?;
            let mut shown = json!(token);
            shown["token"] = secret.clone().into();
            display.show(&shown, || secret + "\n")?;
            if !display.json {
                note("note", &format!("It is not shown again. Its id is {}.", token.id));
            }
            Ok(())
        }
        Token::List => {
            let tokens = internal::tokens(runtime).await?;
            display.show(&json!({ "tokens": tokens }), || {
                let rows = tokens.iter().map(|token| {
                    [
                        token.id.clone(),
                        if token.role == internal::Role::Operator {
                            "(none)".into()
                        } else {
                            token.tenant.clone()
                        },
                        token.user.clone(),
                        token.role.to_string(),
                        token.expires_at.map_or("never".into(), when),
                    ]
                });
                let head = ["ID", "TENANT", "USER", "ROLE", "EXPIRES"].map(String::from);
                if tokens.is_empty() {
                    "No tokens.\n".into()
                } else {
                    table([head].into_iter().chain(rows), false)
                }
            })
        }
        Token::Revoke { id } => {
            let revoked = internal::revoke_token(runtime, &id).await?;
            display.show(&json!({ "revoked": revoked }), || format!("Revoked {}.\n", revoked.id))
        }
    }
}
