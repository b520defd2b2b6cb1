//! Makes the parts of the library, and hands each the others that it uses.

use std::sync::Arc;

use crate::approval::Authorizer;
use crate::audit::Audit;
use crate::cell::Cells;
use crate::check::Checker;
use crate::environment::Environments;
use crate::foundation::Foundation;
use crate::plan::Planner;
use crate::preload::Spares;
use crate::records::Approver;
use crate::run::Executor;
use crate::secret::Vault;
use crate::session::Sessions;
use crate::skills::Skills;
use crate::tools::Tools;

/// One of each part. Only [`Runtime`](super::Runtime) and the service see them all.
pub(crate) struct Parts {
    pub foundation: Foundation,
    pub audit: Audit,
    pub skills: Arc<Skills>,
    pub vault: Arc<Vault>,
    pub sessions: Arc<Sessions>,
    pub environments: Arc<Environments>,
    pub checker: Arc<Checker>,
    pub authorizer: Arc<Authorizer>,
    pub cells: Arc<Cells>,
    pub executor: Arc<Executor>,
    pub tools: Arc<Tools>,
    approver: Option<Arc<dyn Approver>>,
}

impl Parts {
    pub fn new(foundation: Foundation, skills: Arc<Skills>, approver: Option<Arc<dyn Approver>>) -> Self {
        let vault = Arc::new(Vault::new(&foundation, skills.clone()));
        let sessions = Arc::new(Sessions::new(&foundation));
        let environments = Arc::new(Environments::new(&foundation));
        let checker =
            Arc::new(Checker::new(&foundation, skills.clone(), environments.clone(), vault.clone()));
        let planner =
            Arc::new(Planner::new(&foundation, skills.clone(), sessions.clone(), environments.clone()));
        let authorizer =
            Arc::new(Authorizer::new(&foundation, skills.clone(), vault.clone(), planner.clone()));
        let cells = Arc::new(Cells::new(
            &foundation,
            skills.clone(),
            sessions.clone(),
            vault.clone(),
            authorizer.clone(),
        ));
        let executor = Arc::new(Executor::new(
            &foundation,
            sessions.clone(),
            vault.clone(),
            environments.clone(),
            planner.clone(),
            (authorizer.clone(), cells.clone(), Spares::new(&foundation, skills.clone(), authorizer.clone())),
            approver.clone(),
        ));
        let tools = Arc::new(Tools::new(
            &foundation,
            skills.clone(),
            checker.clone(),
            sessions.clone(),
            planner,
            authorizer.clone(),
            (executor.clone(), cells.clone()),
        ));
        let audit = Audit::new(&foundation);
        Self {
            foundation,
            audit,
            skills,
            vault,
            sessions,
            environments,
            checker,
            authorizer,
            cells,
            executor,
            tools,
            approver,
        }
    }

    /// The same, for a process that serves.
    pub fn served(&self) -> Self {
        Self::new(self.foundation.served(), self.skills.clone(), self.approver.clone())
    }
}
