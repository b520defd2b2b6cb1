//! Pods that are started ahead of need. One has served nobody until it is claimed, and never comes back.

use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::{Value, json};
use skillcell_sandbox::Error;

use super::{Kubernetes, pod};
use crate::engine::OWNER;
use crate::{Labels, Order, State, name_for};

/// Its value stands for the pod's spec.
pub(super) const POOL: &str = "skillcell-pool";
/// An unused pod ends itself after this long, and is replaced some time before.
const LIFETIME: Duration = Duration::from_secs(1800);
const MARGIN: Duration = Duration::from_secs(300);
const LOOK_EVERY: Duration = Duration::from_secs(5);

impl Kubernetes {
    fn pool_labels(&self, order: &Order) -> Labels {
        let owner = order.labels.get_key_value(OWNER).map(|(name, owner)| (name.clone(), owner.clone()));
        owner
            .into_iter()
            .chain([(POOL.into(), name_for(&pod::spec(&self.settings, order).to_string()))])
            .collect()
    }

    fn is_fresh(&self, pod: &Pod) -> bool {
        pod::state(&self.settings, pod) != State::Ended && pod::age(pod) < LIFETIME - MARGIN
    }

    /// Gives a pod of the pool the order's labels. The version makes that fail for all but one who try.
    pub(super) async fn claim(&self, order: &Order) -> Result<Option<String>, Error> {
        let pool =
            if self.settings.warm_pods > 0 { self.find(&self.pool_labels(order)).await? } else { Vec::new() };
        for pod in
            pool.iter().filter(|pod| self.is_fresh(pod) && pod::state(&self.settings, pod) == State::Running)
        {
            let mut labels = json!(order.labels);
            labels[POOL] = Value::Null;
            let change = Patch::Merge(
                json!({"metadata": {"resourceVersion": pod.resource_version(), "labels": labels}}),
            );
            match self.pods().await?.patch_metadata(&pod.name_any(), &Default::default(), &change).await {
                Ok(_) => {
                    tracing::debug!("claimed a warm pod");
                    return Ok(Some(pod.name_any()));
                }
                Err(error) if matches!(super::status(&error), Some(404 | 409)) => {}
                Err(error) => return Err(super::failed("claim a pod", &error)),
            }
        }
        Ok(None)
    }

    /// What fails is tried again, and a run that finds no pod here gets the reason from its own.
    pub(super) async fn tend(&self, order: &Order) {
        if self.settings.warm_pods == 0 {
            return;
        }
        loop {
            _ = self.top_up(Order { labels: self.pool_labels(order), ..order.clone() }).await;
            // A pod that starts would take the processor from the run that has just claimed one.
            _ = tokio::time::timeout(LOOK_EVERY, self.claimed.notified()).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Replicas may each add the same missing pod. They agree on which ones are then too many.
    async fn top_up(&self, order: Order) -> Result<(), Error> {
        let (pods, wanted) = (self.pods().await?, usize::from(self.settings.warm_pods));
        let (mut kept, mut spare): (Vec<_>, Vec<_>) =
            self.find(&order.labels).await?.into_iter().partition(|pod| self.is_fresh(pod));
        kept.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));
        spare.extend(kept.drain(wanted.min(kept.len())..));
        let removals =
            spare.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).map(async |pod| {
                let preconditions =
                    Some(Preconditions { resource_version: pod.resource_version(), uid: None });
                pods.delete(&pod.name_any(), &DeleteParams { preconditions, ..Default::default() }).await
            });
        join_all(removals).await;
        for _ in kept.len()..wanted {
            self.submit(&pod::definition(&self.settings, &order, LIFETIME)?).await?;
        }
        Ok(())
    }
}
