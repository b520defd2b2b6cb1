//! What skillcell's own server and program need beyond the public API. Anything here can change in any release.

pub use skillcell_format::{MAX_SKILL_BYTES, standard_name};
#[cfg(target_os = "linux")]
pub use skillcell_sandbox::fork_early;

pub use crate::json::count_json_values;
pub use crate::page::media_type;
pub use crate::records::{Role, TenantPolicy, Token, Version};
pub use crate::run::{News, Run};
pub use crate::service::*;
pub use crate::session::{all_files, page_of_files};
pub use crate::standard::{HashedFile, StandardSkill};
pub use crate::store::REQUEST_SECONDS;
pub use crate::task::locked;
pub use crate::tools::WAIT;
use crate::{Question, Runtime, Toolbox};

/// For building the image.
pub fn container_settings(runtime: &Runtime) -> skillcell_backends::ContainerSettings {
    runtime.config.container.clone()
}

/// The question that one of the user's runs raised on any replica, if it still waits.
pub async fn question_after(toolbox: &Toolbox, run_id: &str) -> Option<Question> {
    let row = toolbox.runtime.store.run(run_id.into()).await.ok()??;
    toolbox.question_of(&row.outcome.ok()?).await.ok()?
}
