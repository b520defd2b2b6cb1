//! Tells a client when the catalog has changed. Calls do not depend on this: each looks for itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use skillcell::Runtime;
use skillcell::internal::share_of;

/// Looks at the skill folders now and then. Watching them instead would need a watch for each folder,
/// and would miss network file systems and roots that do not exist yet.
pub(super) struct Changes<'a> {
    runtime: &'a Runtime,
    seen: u64,
    pause: Duration,
}

impl<'a> Changes<'a> {
    pub async fn since_now(runtime: &'a Runtime) -> Self {
        let mut changes = Self { runtime, seen: 0, pause: Duration::ZERO };
        changes.look().await;
        changes
    }

    /// After a pause, whether a skill has come, gone, or changed its name or description.
    pub async fn has_changed(&mut self) -> bool {
        let before = self.seen;
        tokio::time::sleep(self.pause).await;
        self.look().await;
        self.seen != before
    }

    async fn look(&mut self) {
        let _turn = share_of(self.runtime).turn().await;
        let (started, mut hasher) = (Instant::now(), DefaultHasher::new());
        for skill in self.runtime.catalog().await.skills {
            (skill.id, skill.name, skill.description, skill.hidden_from_model).hash(&mut hasher);
        }
        // A large catalog is looked at less often, so that an idle server stays idle.
        (self.seen, self.pause) = (hasher.finish(), (started.elapsed() * 200).max(Duration::from_secs(1)));
    }
}
