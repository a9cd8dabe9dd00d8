//! Gives the nodes what the driver's node plugin would have registered.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::{CSINode, CSINodeDriver};
use pvcheck_kube::Client;
use pvcheck_model::error::Result;
use pvcheck_model::k8s::prelude::*;
use serde_json::{Value, json};

use super::Aws;

const DRIVER: &str = "ebs.csi.aws.com";
/// The driver's present topology key, and that of its older releases.
const ZONE_KEYS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone"];

impl Aws {
    /// Without a zone on a node that lists the driver, csi-provisioner finds no topology.
    pub async fn register_nodes(&self, client: &Client) -> Result<()> {
        let labels: Value = ZONE_KEYS.into_iter().map(|key| (key, self.account.zone())).collect();
        for (index, node) in client.list::<CSINode>(None).await?.into_iter().enumerate() {
            let at = node.reference();
            client
                .patch::<Node>(&Node::named(&at.name), json!({"metadata": {"labels": labels}}))
                .await?;
            let mut drivers = node.spec.drivers;
            // A cluster that is used again has the driver already.
            drivers.retain(|driver| driver.name != DRIVER);
            drivers.push(CSINodeDriver {
                name: DRIVER.into(),
                node_id: format!("i-{:017x}", index + 1),
                topology_keys: Some(ZONE_KEYS.map(String::from).into()),
                allocatable: None,
            });
            client.patch::<CSINode>(&at, json!({"spec": {"drivers": drivers}})).await?;
        }
        Ok(())
    }
}
