//! The tenants that a server has met.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::uploads::Uploads;
use crate::config::Config;
use crate::error::Result;
use crate::principal::Principal;
use crate::records::Token;
use crate::task::locked;
use crate::tenant::Tenant;

/// Turns a token into the principal that it stands for.
pub(super) struct Members {
    config: Arc<Config>,
    pub uploads: Arc<Uploads>,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
}

impl Members {
    pub fn new(config: Arc<Config>, uploads: Uploads) -> Self {
        Self { config, uploads: uploads.into(), tenants: Mutex::default() }
    }

    pub async fn principal(&self, token: &Token) -> Result<Principal> {
        let new = || Arc::new(Tenant::new(self.config.quotas(&token.tenant)));
        let tenant = locked(&self.tenants).entry(token.tenant.clone()).or_insert_with(new).clone();
        let who = Principal::Member { token: token.clone().into(), tenant };
        self.uploads.refresh(&who).await.map(|()| who)
    }
}
