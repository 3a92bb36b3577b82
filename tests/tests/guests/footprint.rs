//! What the agent takes of a node.

use anyhow::Result;
use keelstone_tests::Cluster;
use keelstone_tests::guest::{Backend, Guest};

use crate::support::*;

#[tokio::test]
async fn the_agent_takes_no_huge_pages_where_they_are_always_on() -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    filled(g, block("data", "16Mi", &g.class(Backend::File, &[]).await?)).await?;
    let setting = g.run(&["cat", "/sys/kernel/mm/transparent_hugepage/enabled"]).await?;
    assert!(setting.contains("[always]"), "{setting}");
    const MAY_TAKE: &str = r#"awk '/^THP_enabled:/ {print $2}' "/proc/$(pidof -s keelstone-agent)/status""#;
    assert_eq!(g.sh(MAY_TAKE, &[]).await?, "0");
    Ok(())
}
