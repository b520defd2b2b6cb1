//! The commands that look after this machine: `doctor` and `gc`.

use skillcell::{DoctorFinding, Result, Runtime};
use skillcell_agents::Invocation;

use crate::connect;
use crate::display::{Display, size, table};

pub async fn doctor(runtime: &Runtime, skillcell: Invocation, display: Display) -> Result<i32> {
    let (diagnosis, clients) = (runtime.doctor().await, connect::statuses(runtime, skillcell));
    let mut report = serde_json::json!(diagnosis);
    report["clients"] = serde_json::json!(clients);
    display.show(&report, || {
        let section = |findings: &[DoctorFinding], [yes, no]: [&str; 2]| {
            table(
                findings.iter().map(|found| {
                    [
                        format!("  {}", found.name),
                        if found.ok { yes } else { no }.into(),
                        found.detail.clone(),
                    ]
                }),
                false,
            )
        };
        let sandbox = match &diagnosis.problem {
            Some(problem) => format!(
                "Scripts cannot run here.\n  {}\n  {}\n",
                problem.message,
                problem.hint.as_deref().unwrap_or_default()
            ),
            None => {
                let weakened = diagnosis.weakened.iter().map(|why| {
                    format!(
                        "\nThis is the weaker tier.\n  {}\n  {}\n",
                        why.message,
                        why.hint.as_deref().unwrap_or_default()
                    )
                });
                let tier = diagnosis.isolation.as_deref().unwrap_or_default();
                format!(
                    "The sandbox works, with the isolation `{tier}`.\n{}{}",
                    section(&diagnosis.protections, ["enforced", "ABSENT"]),
                    weakened.collect::<String>()
                )
            }
        };
        format!(
            "{sandbox}\nTools:\n{}\nFiles:\n{}{}",
            section(&diagnosis.tools, ["found", "absent"]),
            section(&diagnosis.paths, ["present", "absent"]),
            connect::describe_statuses(&clients)
        )
    })?;
    Ok(i32::from(!diagnosis.ok))
}

pub async fn gc(runtime: &Runtime, all: bool, display: Display) -> Result<()> {
    let collected = if all { runtime.gc_all().await? } else { runtime.gc().await? };
    display.show(&collected, || {
        format!(
            "Freed {}. Entries removed: {}; kept because they are in use: {}.\n",
            size(collected.freed_bytes),
            collected.removed,
            collected.in_use
        )
    })
}
