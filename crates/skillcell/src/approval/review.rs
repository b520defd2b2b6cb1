//! Shows a person the code that a request would run, and what has changed since the last grant.
//!
//! It is read from copies that are stored when the question is asked, so a later edit or `gc` changes nothing.

use skillcell_format::{FileIndex, Tree};

use super::Authorizer;
use super::pending::not_waiting;
use crate::cache::Shelf;
use crate::compare::{Contents, caution, read_texts};
use crate::error::{Error, ErrorCode, Result};
use crate::plan::Plan;
use crate::principal::{AsApprover, Principal};
use crate::records::{ApprovalRequest, ChangedFile, ListedPackage, Review, ReviewedFile};
use crate::snapshot::Snapshot;
use crate::store::{Script, Texts};
use crate::task::blocking;
use crate::text::nearest;

impl Authorizer {
    /// A request that still waits, with its code.
    pub async fn review(&self, who: &AsApprover, id: &str) -> Result<Review> {
        let found = self.store.of(who).request_with_files(id.into()).await?;
        let (row, files, script) = found.ok_or_else(|| not_waiting(id))?;
        let review = self.review_of(who, row.request, files, script).await?;
        Ok(Review { request_id: row.id, expires_at: row.expires_at, ..review })
    }

    /// Any file of a waiting request's skill.
    pub async fn review_file(&self, who: &AsApprover, id: &str, path: &str) -> Result<ReviewedFile> {
        let found = self.store.of(who).request_with_files(id.into()).await?;
        let (row, files, _) = found.ok_or_else(|| not_waiting(id))?;
        let contents = self.contents(who, row.request.digest, files).await?;
        contents.file(path).ok_or_else(|| {
            let hint =
                nearest(path, contents.index.0.keys().map(|path| path.as_str()), "The request has no skill.");
            Error::new(
                ErrorCode::ResourceNotFound,
                format!("The request's skill has no file `{path}`."),
                hint,
            )
        })
    }

    /// How a skill differs now from its last grant. `None` if it has had none.
    pub async fn changes_since_grant(
        &self,
        who: &AsApprover,
        skill: &str,
    ) -> Result<Option<Vec<ChangedFile>>> {
        let skills = self.skills.clone();
        let read = move |skill: &crate::catalog::Skill| {
            let (snapshot, _) = skills.snapshot(skill)?;
            Ok((skill.clone(), Contents::of(&Tree::scan(&snapshot.files())?)?))
        };
        let (skill, now) = self.skills.with_skill(who, skill, read).await?;
        let granted = self.granted_contents(who, who.user(), skill.id, skill.name).await?;
        Ok(blocking(move || Some(now.changes_since(&granted?))).await)
    }

    /// For a question that is put to a person at once, and so has no id.
    pub(super) async fn review_of_plan(
        &self,
        plan: &Plan,
        request: &ApprovalRequest,
        files: &FileIndex,
    ) -> Result<Review> {
        self.review_of(&plan.who, request.clone(), files.clone(), plan.script()).await
    }

    /// Stores the text of a skill that a person is about to be asked about.
    pub(super) async fn keep_copy(&self, who: &Principal, snapshot: &Snapshot) -> Result<()> {
        let (store, digest, folder) = (self.store.of(who), snapshot.digest.to_string(), snapshot.files());
        if store.renew_copy(digest.clone()).await? {
            return Ok(());
        }
        let share = who.share();
        store
            .put_copy(
                digest,
                blocking(move || share.one_at_a_time(|| read_texts(&Tree::scan(&folder)?))).await?,
            )
            .await
    }

    async fn review_of(
        &self,
        who: &Principal,
        request: ApprovalRequest,
        files: FileIndex,
        script: Option<Script>,
    ) -> Result<Review> {
        let contents = self.contents(who, request.digest.clone(), files).await?;
        let granted = match (&request.skill_id, &request.skill_name) {
            (Some(id), Some(name)) => {
                self.granted_contents(who, request.user.as_deref(), id.clone(), name.clone()).await?
            }
            _ => None,
        };
        // A request that an earlier release stored has only its script's name.
        let script =
            script.or_else(|| Some(Script { path: request.script_name.clone()?, text: None, note: None }));
        let review = move || Review {
            request_id: String::new(),
            expires_at: 0,
            command: request.command(),
            covers: request.grant_covers(),
            packages: ListedPackage::all_in(&request),
            script: script.map(|script| shown(script, &contents)),
            changes: granted.map(|granted| contents.changes_since(&granted)).unwrap_or_default(),
            files: contents.index.0.keys().map(ToString::to_string).collect(),
            request,
        };
        Ok(blocking(review).await)
    }

    async fn granted_contents(
        &self,
        who: &Principal,
        user: Option<&str>,
        id: String,
        name: String,
    ) -> Result<Option<Contents>> {
        let store = self.store.of_user(who.tenant_name(), user.unwrap_or_default());
        let Some((grant, files)) = store.last_grant(id, name).await? else { return Ok(None) };
        self.contents(who, Some(grant.digest), files).await.map(Some)
    }

    async fn contents(&self, who: &Principal, digest: Option<String>, index: FileIndex) -> Result<Contents> {
        let Some(digest) = digest else { return Ok(Contents::default()) };
        let texts = match self.store.of(who).copy(digest.clone()).await? {
            Some(texts) => Some(texts),
            None => self.cached_texts(digest).await?,
        };
        Ok(Contents { index, texts })
    }

    /// An earlier release stored no copy, but the cache may still have that version.
    async fn cached_texts(&self, digest: String) -> Result<Option<Texts>> {
        let cache = self.cache.clone();
        blocking(move || {
            let Some(lease) = cache.get(Shelf::Snapshots, &digest)? else { return Ok(None) };
            read_texts(&Tree::scan(&lease.path().join("files"))?).map(Some)
        })
        .await
    }
}

fn shown(Script { path, text, note }: Script, contents: &Contents) -> ReviewedFile {
    let lost = Some("It is not shown, because no copy was kept. Ask for the run again.".into());
    let file = match text {
        Some(text) => ReviewedFile { path, note: caution(&text), content: Some(text) },
        None => contents.file(&path).unwrap_or(ReviewedFile { path, content: None, note: lost }),
    };
    let notes = Vec::from_iter(file.note.into_iter().chain(note));
    ReviewedFile { note: (!notes.is_empty()).then(|| notes.join(" ")), ..file }
}
