//! Grants: where one holds, and how a person gives, lists and revokes them.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skillcell_format::fold;

use super::Authorizer;
use crate::catalog::Skill;
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::needs::{Demand, ProgramSpec};
use crate::plan::Plan;
use crate::principal::{AsApprover, Principal};
use crate::records::secret_name::REGISTRIES;
use crate::records::{
    Access, ApprovalRequest, AuditEventKind, Grant, GrantPlace, GrantScope, GrantTerms, Token, programs_among,
};
use crate::store::GrantRow;
use crate::task::blocking;
use crate::tenant::limits;
use crate::text::nearest;

/// The workspace that a plan asks for.
pub(super) fn scope_of(plan: &Plan) -> GrantScope {
    match (plan.own_folder(), &plan.session) {
        (Some(folder), _) => GrantScope::Folder(folder.display().to_string()),
        (None, Some(session)) if plan.bundle.is_none() => GrantScope::Session(session.id().into()),
        (None, _) => GrantScope::Managed,
    }
}

/// The digest and the scope by which to look up the grants that hold for a plan.
pub(super) fn lookup_of(plan: &Plan) -> (String, Option<GrantScope>) {
    let digest = plan.bundle.as_ref().map(|bundle| bundle.snapshot.digest.to_string());
    let scope = match scope_of(plan) {
        // Any grant for a skill also holds in managed workspaces.
        GrantScope::Managed if plan.bundle.is_some() => None,
        scope => Some(scope),
    };
    (digest.unwrap_or_default(), scope)
}

/// Whether there is a grant, and one for every package that is listed and every program that was asked for by name.
///
/// A package that is only implied, or a program that was only found, never raises a question where there is a grant. The
/// run goes without it.
pub(super) fn cover(grants: &[GrantRow], plan: &Plan) -> bool {
    let held = packages_held(grants, plan);
    let programs = programs_among(&held);
    let is_held = |program: &ProgramSpec| programs.iter().any(|held| program.is_covered_by(held));
    !grants.is_empty()
        && plan.listed_packages().is_subset(&held)
        && plan.programs(Demand::Asked).iter().all(is_held)
}

pub(super) fn given_by<'a>(grants: impl IntoIterator<Item = &'a GrantRow>) -> Access {
    grants.into_iter().fold(Access::default(), |access, grant| access.union(&grant.access))
}

/// What these grants give only to one user or for a time. An answer about something else must not make it last.
pub(super) fn only_limited(grants: &[GrantRow]) -> Access {
    given_by(grants).without(&given_by(grants.iter().filter(|grant| !grant.is_limited())))
}

/// The packages and programs that these grants and the plan's session have been given.
pub(super) fn packages_held(grants: &[GrantRow], plan: &Plan) -> BTreeSet<String> {
    let mut held = BTreeSet::from_iter(grants.iter().flat_map(|grant| &grant.packages).cloned());
    held.extend(plan.session_packages.iter().map(ToString::to_string));
    held.extend(plan.session_programs.iter().map(ToString::to_string));
    held
}

/// The grant that `who` gives for a request.
pub(super) fn row(
    request: &ApprovalRequest,
    scope: GrantScope,
    who: &Principal,
    terms: &GrantTerms,
) -> GrantRow {
    GrantRow {
        digest: request.digest.clone().unwrap_or_default(),
        skill_id: request.skill_id.clone().unwrap_or_default(),
        skill_name: request.skill_name.clone().unwrap_or_default(),
        packages: request.all_packages(),
        granted_at: now(),
        access: request.access(),
        scope,
        user: terms.user.clone(),
        expires_at: terms.seconds.map(|seconds| now() + i64::from(seconds)),
        granted_by: Some(who.actor()),
    }
}

/// The fields of an audit event that say what was granted.
pub(super) fn granted(grant: &GrantRow) -> Value {
    json!({"scope": "always", "place": grant.scope.to_string(), "for_user": grant.user, "expires_at": grant.expires_at})
}

pub(super) fn check_terms(who: &Principal, terms: &GrantTerms) -> Result<()> {
    let (message, hint) = match &terms.user {
        _ if terms.seconds == Some(0) => ("A grant cannot last for no time.", "Give one second or more."),
        Some(_) if !who.is_member() => ("Only a server's tenants have users.", "Leave the user out."),
        Some(user) if !Token::is_name(user) => {
            ("That is no name for a user.", "Give it as in their token. For every user, leave it out.")
        }
        _ => return Ok(()),
    };
    Err(Error::arguments(message, hint))
}

impl From<GrantRow> for Grant {
    fn from(row: GrantRow) -> Self {
        let [skill_name, skill_id, digest] =
            [row.skill_name, row.skill_id, row.digest].map(|text| Some(text).filter(|text| !text.is_empty()));
        Self {
            skill_name,
            skill_id,
            digest,
            place: row.scope.to_string(),
            packages: row.packages.into_iter().collect(),
            hosts: row.access.hosts.into_iter().collect(),
            secrets: row.access.secrets.into_iter().collect(),
            publish: row.access.local.publish,
            read: row.access.local.read.into_iter().collect(),
            write: row.access.local.write.into_iter().collect(),
            granted_at: row.granted_at,
            granted_by: row.granted_by,
            user: row.user,
            expires_at: row.expires_at,
        }
    }
}

/// The skill whose grants are to go, by every name under which it may have been approved.
struct Revoked<'a> {
    /// As it was given. Empty for commands with no skill.
    name: &'a str,
    /// Its entry in the catalog and its digest, unless it is gone.
    skill: Option<&'a Skill>,
    digest: Option<String>,
    /// Only what is this user's alone.
    user: Option<&'a str>,
}

impl Revoked<'_> {
    /// An identical copy elsewhere may have been approved under another id.
    fn includes(&self, grant: &GrantRow) -> bool {
        let is_skill = grant.skill_id == self.name
            || fold(&grant.skill_name) == fold(self.name)
            || self.skill.is_some_and(|skill| skill.id == grant.skill_id)
            || self.digest.as_ref() == Some(&grant.digest);
        is_skill && (self.user.is_none() || self.user == grant.user.as_deref())
    }
}

impl Authorizer {
    /// Stores a grant for a skill as it is now, or adds to the one that it has, and returns what it covers.
    pub async fn grant(
        &self,
        who: &AsApprover,
        skill: &str,
        place: GrantPlace,
        access: Access,
        terms: &GrantTerms,
    ) -> Result<ApprovalRequest> {
        check_terms(who, terms)?;
        let access = self.check_access(who, &access)?;
        let folder = if let GrantPlace::Folder(folder) = &place { Some(folder.as_path()) } else { None };
        let plan = self.planner.plan_grant(who, skill, folder).await?;
        let (mut request, files, wanted) = self.full_request(&plan).await?;
        let scope = if place == GrantPlace::Anywhere { GrantScope::Anywhere } else { scope_of(&plan) };
        request.show_access(&access, &Access::default());
        request.notes.extend(self.risks(who, &access.local).await);
        let grant = row(&request, scope, who, terms).with(access.local);
        self.check_size(who, &grant).await?;
        self.audit.record(who, AuditEventKind::Approved, [request.to_event(), granted(&grant)]).await?;
        let held = self.store.of(who).put_grant(grant, files).await?.access.union(&plan.configured_access());
        request.show_access(&held, &plan.configured_access());
        request.notes.extend(self.what_is_lacking(&plan, &held, wanted).await?);
        Ok(request)
    }

    /// Whether the plan's skill has a grant from a release that did not look outside its folder, and no later one.
    pub async fn is_granted_alone(&self, plan: &Plan) -> Result<bool> {
        let Some(bundle) =
            plan.bundle.as_ref().filter(|bundle| bundle.outside.found.is_some() && !bundle.outside.is_new)
        else {
            return Ok(false);
        };
        let (store, (whole, scope), own) =
            (self.store.of(&plan.who), lookup_of(plan), bundle.own_digest().to_string());
        if !store.grants_for(whole, scope.clone()).await?.is_empty()
            || store.grants_for(own.clone(), scope).await?.is_empty()
        {
            return Ok(false);
        }
        let last = store.last_grant(bundle.skill.id.clone(), bundle.skill.name.clone()).await?;
        Ok(last.is_none_or(|(grant, _)| grant.digest == own))
    }

    /// What a person has named, as a grant stores it.
    pub(super) fn check_access(&self, who: &Principal, access: &Access) -> Result<Access> {
        if let Some((host, why)) = access.hosts.iter().find_map(|host| Some((host, who.why_not_grant(host)?)))
        {
            let message = format!("`{host}` cannot be granted. {why}");
            return Err(Error::new(ErrorCode::Forbidden, message, "Ask the operator."));
        }
        if who.is_member() && !access.local.is_empty() {
            let message = "A tenant cannot have the ports or folders of the server's machine.";
            return Err(Error::new(ErrorCode::Forbidden, message, "Use a session's files."));
        }
        Ok(Access { local: self.planner.surroundings().resolve(&access.local)?, ..access.checked()? })
    }

    /// A page of the tenant's grants, and the skill, digest and place after which the next page starts.
    pub async fn grants_after(
        &self,
        who: &AsApprover,
        after: [String; 3],
        limit: u32,
    ) -> Result<(Vec<Grant>, Option<[String; 3]>)> {
        let (rows, next) = self.store.of(who).grants_after(after, limit).await?;
        Ok((rows.into_iter().map(Grant::from).collect(), next))
    }

    /// Removes the grants and requests of a skill, even one that is gone, or with `None` those of commands that name no
    /// skill. With a `user`, it removes only those that are that user's alone. Returns the grants.
    pub async fn revoke(
        &self,
        who: &AsApprover,
        skill: Option<&str>,
        user: Option<&str>,
    ) -> Result<Vec<Grant>> {
        if skill == Some("") {
            return Err(Error::arguments(
                "The skill's name is empty.",
                "Name the skill whose grants are to go.",
            ));
        }
        let (store, catalog) = (self.store.of(who), self.skills.catalog(who).await);
        let known = skill.and_then(|skill| catalog.find(skill).ok());
        let copy = known.cloned();
        let digest = blocking(move || copy?.digest()).await.map(|digest| digest.to_string());
        let revoked = Revoked { name: skill.unwrap_or_default(), skill: known, digest, user };
        let (rows, others): (Vec<_>, Vec<_>) =
            store.grants().await?.into_iter().partition(|grant| revoked.includes(grant));
        let is_revoked = |request: &ApprovalRequest| {
            let terms = GrantTerms { user: request.user.clone(), seconds: None };
            revoked.includes(&row(request, GrantScope::Managed, who, &terms))
        };
        let requests = store.request_ids(is_revoked).await?;
        if let (Some(skill), None) = (skill, known)
            && rows.is_empty()
            && requests.is_empty()
        {
            let hint =
                nearest(skill, others.iter().map(|grant| grant.skill_name.as_str()), "There are no grants.");
            return Err(Error::new(
                ErrorCode::SkillNotFound,
                format!("There is no skill or grant `{skill}`."),
                hint,
            ));
        }
        let grants: Vec<Grant> =
            rows.iter().filter(|row| !row.has_expired()).cloned().map(Grant::from).collect();
        let name = known.map(|skill| skill.name.as_str()).or(skill);
        self.audit
            .record(
                who,
                AuditEventKind::Revoked,
                [json!({"skill_name": name, "user": user, "grants": grants})],
            )
            .await?;
        store.remove_grants(rows, requests).await.map(|()| grants)
    }

    /// Before a tenant adds `grant` to the one with its digest and scope.
    pub(super) async fn check_size(&self, who: &Principal, grant: &GrantRow) -> Result<()> {
        if !who.is_member() {
            return Ok(());
        }
        let (own, all) = self.store.of(who).grant_bytes_with(grant.clone()).await?;
        limits::check_grant(own, all)
    }

    /// Notes on a new grant that gives `held`: secrets with no value, and what else the skill wants.
    async fn what_is_lacking(&self, plan: &Plan, held: &Access, mut wanted: Access) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        if let Some(bundle) = &plan.bundle
            && !held.secrets.is_empty()
        {
            let stored = self.vault.available_to(&plan.who, &bundle.skill).await?;
            for name in held.secrets.iter().filter(|name| *name != REGISTRIES) {
                match stored.get(name) {
                    Some(secret) if held.hosts.is_empty() => {
                        wanted.hosts.extend(secret.hosts.iter().cloned())
                    }
                    Some(_) => {}
                    None => {
                        notes.push(format!("{name} has no value yet, so runs are refused until it is set."))
                    }
                }
            }
        }
        let options = wanted.without(held).options();
        if !options.is_empty() {
            notes.push(format!("It asks for or had more, which is not granted:{options}"));
        }
        Ok(notes)
    }
}
