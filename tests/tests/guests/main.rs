//! Tests of the real agent in the guests of `make guests`, with LVM, device-mapper, udev and hot-plugged disks.

/// Runs `async fn $body(Backend)` once for each backend that is named.
macro_rules! on_backends {
    ($body:ident: $($(#[$mark:meta])? $name:ident = $backend:ident),+) => {
        mod $body {
            $(#[tokio::test] $(#[$mark])?
            async fn $name() -> anyhow::Result<()> {
                super::$body(keelstone_tests::guest::Backend::$backend).await
            })+
        }
    };
    ($body:ident) => { on_backends!($body: file = File, thick = Thick, #[ignore = "make test-long"] thin = Thin); };
}

mod adoption;
mod claims;
mod disks;
mod encryption;
mod footprint;
mod identity;
mod life;
mod mirrors;
mod mounts;
mod moves;
mod power;
mod recovery;
mod support;
mod thin;
