//! A second try, with other versions, for packages that cannot be installed as a manifest has them.

use super::Builder;
use crate::cache::{CacheKey, read_record, write_record};
use crate::error::{ErrorCode, Result};
use crate::needs::Wanted;
use crate::text::some_of;

impl Builder<'_> {
    /// Once the fallback has worked, later runs of the skill go straight to it. If both fail, the first error counts.
    pub(super) async fn or_fallback<T, Building: Future<Output = Result<T>>>(
        &self,
        wanted: &Wanted,
        notes: &mut Vec<String>,
        build: impl Fn(Wanted) -> Building,
    ) -> Result<T> {
        let Some(fallback) = wanted.falling_back().filter(|fallback| fallback != wanted) else {
            return build(wanted.clone()).await;
        };
        let marker = self.snapshot.map(|snapshot| {
            snapshot.beside(&format!("fallback-{}.json", CacheKey::of(&self.recipe("", wanted).key())))
        });
        let names = Vec::from_iter(fallback.packages().map(ToString::to_string));
        let built = if marker.as_deref().and_then(read_record::<bool>).is_some() {
            build(fallback).await?
        } else {
            match build(wanted.clone()).await {
                Err(error) if error.code == ErrorCode::EnvironmentFailed => {
                    build(fallback).await.or(Err(error))?
                }
                first => return first,
            }
        };
        marker.iter().filter(|marker| !marker.exists()).try_for_each(|marker| write_record(marker, &true))?;
        notes.push(format!(
            "The packages could not be installed as the skill lists them, so it has {} instead.",
            some_of(&names, 12)
        ));
        Ok(built)
    }
}
