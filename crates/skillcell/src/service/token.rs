//! A server's credentials. Only their hashes are stored.

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::host::now;
use crate::principal::{LOCAL_TENANT, Principal};
use crate::records::{AuditEventKind, AuditFilter, Role, Token};
use crate::runtime::Runtime;
use crate::store::Store;
use crate::text::{nearest, new_id};

pub(super) fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

pub(super) fn new_secret() -> Result<String> {
    Ok(format!("skc_{}", hex::encode(crate::secret::random::<32>()?)))
}

/// Returns the secret too, which cannot be had again.
pub async fn create_token(
    runtime: &Runtime,
    tenant: Option<&str>,
    user: &str,
    role: Role,
    seconds: Option<u32>,
) -> Result<(String, Token)> {
    let tenant = match (tenant, role == Role::Operator) {
        (None, true) => LOCAL_TENANT,
        (Some(tenant), false) if Token::is_name(tenant) && Token::is_name(user) && tenant != LOCAL_TENANT => {
            tenant
        }
        (Some(_), false) => {
            return Err(Error::arguments(
                "That is no name for a tenant or a user.",
                "Use letters, digits and `._@+-`. The tenant `local` is your own, and is not served.",
            ));
        }
        _ => {
            return Err(Error::arguments(
                "An operator's token has no tenant, and every other has one.",
                "Give `--tenant`, or else `--role operator`.",
            ));
        }
    };
    let expires_at = seconds.map(|seconds| now() + i64::from(seconds));
    let (secret, token) = (
        new_secret()?,
        Token {
            id: new_id("tok"),
            tenant: tenant.into(),
            user: user.into(),
            role,
            created_at: now(),
            expires_at,
        },
    );
    record(runtime, AuditEventKind::TokenCreated, &token).await?;
    store(runtime).put_token(token.clone(), hash(&secret)).await.map(|()| (secret, token))
}

/// Of every tenant, expired ones included.
pub async fn tokens(runtime: &Runtime) -> Result<Vec<Token>> {
    store(runtime).tokens().await
}

/// By its id or its secret. A running server refuses it from the next request on.
pub async fn revoke_token(runtime: &Runtime, id: &str) -> Result<Token> {
    let all = store(runtime).tokens().await?;
    let token = all.iter().find(|token| token.id == id).cloned().or(store(runtime).token(hash(id)).await?);
    let token = token.ok_or_else(|| {
        Error::arguments(
            "There is no such token.",
            nearest(id, all.iter().map(|token| &*token.id), "There are none."),
        )
    })?;
    record(runtime, AuditEventKind::TokenRevoked, &token).await?;
    store(runtime).of_user(&token.tenant, "").remove_token(token.id.clone()).await.map(|()| token)
}

/// For reading a tenant's audit trail, which starts with its first token. A mistyped name must not pass for a whole one.
pub async fn auditor_of(runtime: &Runtime, tenant: &str) -> Result<Runtime> {
    let auditor = Runtime { who: Principal::operator_of(tenant, &runtime.who.actor()), ..runtime.clone() };
    if auditor.audit_events(AuditFilter::default().limit(1)).await?.is_empty() {
        let tokens = store(runtime).tokens().await?;
        let hint = nearest(tenant, tokens.iter().map(|token| &*token.tenant), "No token has been made yet.");
        return Err(Error::arguments(format!("There is no audit trail of a tenant `{tenant}`."), hint));
    }
    Ok(auditor)
}

/// What a private server's one secret stands for.
pub(super) fn of_private_server() -> Token {
    Token {
        id: "private".into(),
        tenant: LOCAL_TENANT.into(),
        user: String::new(),
        role: Role::Admin,
        created_at: 0,
        expires_at: None,
    }
}

fn store(runtime: &Runtime) -> &Store {
    &runtime.parts.foundation.store
}

/// In the trail of the token's tenant.
async fn record(runtime: &Runtime, kind: AuditEventKind, token: &Token) -> Result<()> {
    let operator = Principal::operator_of(&token.tenant, &runtime.who.actor());
    runtime.parts.audit.record(&operator, kind, [json!({ "token": token })]).await
}
