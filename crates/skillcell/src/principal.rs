//! Who a call is made for, and what their role lets them do.
//!
//! An action that needs a role takes [`AsApprover`] or [`AsAdmin`], which only a check of the role gives. So no front
//! end can forget the check.

use std::ops::Deref;
use std::sync::Arc;

use skillcell_sandbox::HostRule;

use crate::error::{Error, ErrorCode, Result};
use crate::records::{Role, Token};
use crate::tenant::{Share, Tenant};
use crate::text::some_of;

/// The name under which the state of the machine's own user is stored.
pub(crate) const LOCAL_TENANT: &str = "local";

/// The person behind a call. Clones are cheap.
#[derive(Clone)]
pub(crate) enum Principal {
    /// Whoever started this process. They have every role and no quota, and as an operator can act on a tenant's state.
    Local { actor: Arc<str>, tenant: Arc<str> },
    /// A user of a server's tenant.
    Member { token: Arc<Token>, tenant: Arc<Tenant> },
}

/// A principal who may approve runs and upload skills.
#[derive(Clone)]
pub(crate) struct AsApprover(Principal);

/// A principal who may set the tenant's policy and read its audit trail.
#[derive(Clone)]
pub(crate) struct AsAdmin(Principal);

impl Principal {
    pub fn local(actor: &str) -> Self {
        Self::operator_of(LOCAL_TENANT, actor)
    }

    /// Whoever started this process, acting on this tenant's state.
    pub fn operator_of(tenant: &str, actor: &str) -> Self {
        Self::Local { actor: actor.into(), tenant: tenant.into() }
    }

    pub fn tenant_name(&self) -> &str {
        match self {
            Self::Local { tenant, .. } => tenant,
            Self::Member { token, .. } => &token.tenant,
        }
    }

    /// `None` for the local user.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Local { .. } => None,
            Self::Member { token, .. } => Some(&token.user),
        }
    }

    /// How the audit trail names them.
    pub fn actor(&self) -> String {
        match self {
            Self::Local { actor, .. } => actor.to_string(),
            Self::Member { token, .. } => format!("{} ({})", token.user, token.id),
        }
    }

    /// The tenant whose quotas bind them.
    pub fn tenant(&self) -> Option<&Arc<Tenant>> {
        match self {
            Self::Local { .. } => None,
            Self::Member { tenant, .. } => Some(tenant),
        }
    }

    /// Whether they reach us through a server's API, and have no terminal on this machine.
    pub fn is_member(&self) -> bool {
        self.tenant().is_some()
    }

    pub fn share(&self) -> Share {
        self.tenant().map_or(Share::unlimited(), |tenant| tenant.share.clone())
    }

    pub fn may_grant(&self, host: &str) -> bool {
        self.why_not_grant(host).is_none()
    }

    /// On a server, only the operator's configuration opens a private address, or one beyond the operator's cap.
    pub fn why_not_grant(&self, host: &str) -> Option<String> {
        let (quotas, wanted) = (&self.tenant()?.quotas, host.parse::<HostRule>().ok()?);
        if wanted.is_private() {
            return Some("Only the operator's configuration opens a private or loopback address.".into());
        }
        let cap = quotas.hosts.as_ref().filter(|cap| !cap.iter().any(|rule| rule.includes(&wanted)))?;
        let most = if cap.is_empty() {
            "no host".into()
        } else {
            format!("only {}", some_of(&Vec::from_iter(cap.iter().map(ToString::to_string)), 20))
        };
        Some(format!("The operator lets this tenant's grants open {most}."))
    }

    pub fn as_approver(&self) -> Result<AsApprover> {
        self.require(Role::Approve).map(|()| AsApprover(self.clone()))
    }

    pub fn as_admin(&self) -> Result<AsAdmin> {
        self.require(Role::Admin).map(|()| AsAdmin(self.clone()))
    }

    fn require(&self, role: Role) -> Result<()> {
        match self {
            Self::Local { .. } => Ok(()),
            Self::Member { token, .. } => require_role(token, role),
        }
    }
}

/// An operator's token is no tenant's, so it has none of the other roles.
pub(crate) fn require_role(token: &Token, role: Role) -> Result<()> {
    let own = token.role;
    if own >= role && (own == Role::Operator) == (role == Role::Operator) {
        return Ok(());
    }
    let message = format!("This needs the role `{role}`, and the token has `{own}`.");
    Err(Error::new(ErrorCode::Forbidden, message, "Ask someone who has that role."))
}

impl Deref for AsApprover {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.0
    }
}

impl Deref for AsAdmin {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.0
    }
}
