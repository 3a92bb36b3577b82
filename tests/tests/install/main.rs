//! Installs what `make dist` wrote into a bare dev cluster, as a user would, and takes it through its life.

mod faults;
mod keys;
mod life_cycle;
mod packages;
mod pgbench;
mod release;
#[allow(dead_code)] // the cluster tests use the rest
#[path = "../cluster/support.rs"]
mod support;
mod workloads;

use std::time::Instant;

use anyhow::{Context, Result};
use keelstone_tests::Cluster;
use packages::Packages;
use release::Release;
use workloads::Workloads;

/// The work is boxed, or a debug build of the whole story would not fit on the stack.
fn step<T>(name: &str, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let (start, work) = (Instant::now(), Box::pin(work));
    async move {
        let result = work.await.with_context(|| name.to_owned())?;
        println!("{:4} s  {name}", start.elapsed().as_secs());
        Ok(result)
    }
}

async fn story(c: &Cluster, release: &Release) -> Result<()> {
    step("install", life_cycle::install(release)).await?;
    let workloads = step("volumes of every kind", Workloads::start(c)).await?;
    step("usage and status", workloads.are_reported(c, release)).await?;
    step("up-1", life_cycle::up_1_upgrade_and_roll_back_under_load(c, release, &workloads)).await?;
    step("up-2", faults::up_2_a_missing_crd_and_a_wrong_root_are_named(c, release)).await?;
    step("cap-5, cap-6", faults::cap_5_cap_6_pods_start_without_controller_and_bus(c, release, &workloads)).await?;
    step("new keys", keys::replace(c, release, &workloads)).await?;
    step("uninstall", life_cycle::uninstall(c, release, &workloads)).await?;
    step("reinstall", life_cycle::reinstall(c, release, &workloads)).await
}

/// One test, because each step needs the state that the last one left.
#[tokio::test]
async fn up_1_up_2_cap_5_cap_6_the_packages_install_upgrade_and_uninstall() -> Result<()> {
    let c = Cluster::bare().await?;
    let packages = step("unpack the packages", Packages::unpack()).await?;
    let release = step("prepare the nodes", Release::prepare(&c, packages)).await?;
    let result = story(&c, &release).await;
    if result.is_err() {
        release.show().await?;
    }
    result?;
    c.finish().await
}
