//! The `mcp` command, which serves skills to an agent on standard input and output.

use std::path::PathBuf;
use std::time::Duration;

use skillcell::internal::{folders_of, leave_unlisted};
use skillcell::{Error, ErrorCode, Result, Runtime};

use crate::args::Mcp;
use crate::display::note;

pub async fn serve(runtime: &Runtime, options: Mcp) -> Result<()> {
    // A mistyped selection would otherwise be a skill that silently is not there.
    if !options.skill.is_empty() {
        let catalog = runtime.catalog().await;
        options.skill.iter().try_for_each(|skill| catalog.find(skill).map(drop))?;
    }
    let mut toolbox = runtime.toolbox();
    if options.keep {
        toolbox = toolbox.keep();
    }
    if let Some(client) = options.client {
        let folders = folders_of(runtime);
        let bases = Vec::from_iter(folders.project.into_iter().chain(folders.home));
        leave_unlisted(&mut toolbox, move |skill| client.lists(skill, bases.iter().map(PathBuf::as_path)));
    }
    if let Some(id) = &options.session {
        toolbox = toolbox.session(runtime.session(id).await?);
    }
    if let Some(folder) = options.workspace.or_else(|| options.session.is_none().then(|| ".".into())) {
        if !folder.is_dir() {
            let message = format!("The workspace {} is not a folder.", folder.display());
            return Err(Error::new(
                ErrorCode::InvalidArguments,
                message,
                "Create it first, or name another.",
            ));
        }
        toolbox = toolbox.workspace(std::path::absolute(&folder).unwrap_or(folder));
    }
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        note(
            "note",
            "This is an MCP server for an agent to start; `skillcell connect` sets that up. Ctrl-C ends it.",
        );
    }
    let served = skillcell_server::serve_stdio(
        runtime.clone(),
        toolbox,
        Duration::from_secs(options.wait.into()),
        crate::signals::interruption(),
    )
    .await;
    skillcell::internal::end_own_cells(runtime).await;
    served.map_err(|cause| {
        Error::new(
            ErrorCode::InvalidArguments,
            format!("The connection failed: {cause}."),
            "Check that the client speaks MCP on stdio.",
        )
    })
}
