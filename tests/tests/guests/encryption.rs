//! LUKS on each backend.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use keelstone_api::LocalVolume;
use keelstone_model::Bytes;
use keelstone_tests::guest::{Backend, Guest};
use keelstone_tests::{Cluster, claim};

use crate::support::*;

const PASSPHRASE: &str = "correct horse; $(battery)";
const PLAINTEXT: &str = "words that only the pod may read";

on_backends!(mount_2_an_encrypted_volume_shows_no_plaintext_and_survives_growth_and_cloning);
async fn mount_2_an_encrypted_volume_shows_no_plaintext_and_survives_growth_and_cloning(
    backend: Backend,
) -> Result<()> {
    let c = &Cluster::of_guests().await?;
    let g = &Guest::start(c).await?;
    let class = g.offer(backend, &[("encryptType", "luks"), ("encryptSecret", "vault/${pvc.name}")]).await?;
    let of_kind =
        |name, size| if backend == Backend::Thin { block(name, size, &class) } else { claim(name, size).class(&class) };
    let volume = g.provision(of_kind("data", "16Mi")).await?.unlocked_by(PASSPHRASE);
    let pv = c.json::<PersistentVolume>(&volume.name).await?;
    assert_eq!(pv["spec"]["csi"]["nodeStageSecretRef"], serde_json::json!({"namespace": "vault", "name": "data"}));
    volume.mount().await?;
    let sum = volume.fill().await?;

    // It is found through the mapping, so that the search of the device below can fail.
    const SEARCH: &str = r#"[[ -b $1 ]] && to=$1 || to=$1/text
        dd of="$to" bs=1M seek=3 conv=fsync status=none <<<"$2"
        mapping=$(dirname "$(grep -l ^CRYPT- /sys/block/dm-*/dm/uuid)")/..
        for device in "$(realpath "$mapping")" "$mapping"/slaves/*; do grep -caF "$2" "/dev/${device##*/}" || true; done"#;
    assert_eq!(g.sh(SEARCH, &[&volume.path(), PLAINTEXT]).await?, "1\n0");

    volume.ask_for(Bytes::mib(48)).await?;
    volume.finish_growing(Bytes::mib(48)).await?;
    let clone = g.provision(clone_of(&volume, of_kind("clone", "64Mi"))).await?.unlocked_by(PASSPHRASE);
    clone.clone().unlocked_by("another").refuses_to_mount("passphrase").await?;
    clone.mount().await?;
    clone.assert_holds(&sum).await?;
    clone.assert_size(Bytes::mib(64)).await?;

    let kept = g.sh("cat /var/lib/node/agent.log; find /var/lib/keelstone -type f -exec cat {} +", &[]).await?;
    let objects = c.json::<LocalVolume>(&volume.name).await?.to_string();
    ensure!(kept.contains(&volume.name) && !(kept + &objects).contains("correct horse"), "the passphrase was kept");
    remove(&[&volume, &clone]).await?;
    g.assert_nothing_is_left(backend).await
}
