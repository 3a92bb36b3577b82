//! A copy of `target/dist` outside the checkout, and the programs that a user would run on it.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use keelstone_tests::{Node, target_path};
use tempfile::TempDir;
use tokio::process::Command;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const CHART: &str = concat!("keelstone-", env!("CARGO_PKG_VERSION"), ".tgz");
pub const IMAGE: &str = "keelstone.local/keelstone";
/// The chart of a later release, whose image has the tag `next` and whose CRDs have this short name.
pub const NEXT_CHART: &str = "keelstone-99.0.0.tgz";
pub const NEXT_SHORT_NAME: &str = "nextlv";

pub struct Packages {
    folder: TempDir,
}

impl Packages {
    pub async fn unpack() -> Result<Self> {
        let packages = Self { folder: tempfile::tempdir()? };
        for file in fs::read_dir(target_path("dist")).context("run `make dist PROFILE=debug`")? {
            let file = file?;
            fs::copy(file.path(), packages.folder.path().join(file.file_name()))?;
        }
        let checked = packages.run(&["sha256sum", "--check", "--strict", "SHA256SUMS"]).await?;
        ensure!(checked.lines().count() == 3, "the checksums cover {checked}");
        let layout = packages.run(&["tar", "-xOf", &packages.file(".oci.tar")?, "oci-layout"]).await?;
        ensure!(layout.contains("imageLayoutVersion"), "the image is not an OCI archive");

        packages
            .run(&["tar", "-xf", &packages.file(".tar.gz")?, "--one-top-level=bin", "--strip-components=1"])
            .await?;
        for program in ["keelstone", "keelstone-agent", "keelstone-controller"] {
            assert_eq!(packages.run(&[program, "--version"]).await?, format!("{program} {VERSION}"));
        }
        ensure!(packages.folder.path().join("bin/LICENSE").exists(), "the tarball has no licence");
        packages.make_next_chart().await?;
        Ok(packages)
    }

    async fn make_next_chart(&self) -> Result<()> {
        self.run(&["tar", "-xf", CHART]).await?;
        let path = self.folder.path().join("keelstone/files/crds.yaml");
        let crds = fs::read_to_string(&path)?;
        fs::write(path, crds.replacen("    shortNames:\n", &format!("    shortNames:\n    - {NEXT_SHORT_NAME}\n"), 1))?;
        self.run(&["helm", "package", "keelstone", "--version=99.0.0", "--app-version=next"]).await.map(drop)
    }

    /// Imports Keelstone's image under both tags, and Debian's NATS and PostgreSQL.
    pub async fn load_images(&self, node: &Node) -> Result<()> {
        self.run(&["docker", "cp", &self.file(".oci.tar")?, &format!("keelstone-{}:/image.tar", node.name)]).await?;
        let images = (**node).clone().with(&["ctr", "--namespace=k8s.io", "images"]);
        images.run(&["import", "/image.tar"]).await?;
        images.run(&["tag", "--force", &format!("{IMAGE}:{VERSION}"), &format!("{IMAGE}:next")]).await?;
        images.run(&["import", "/opt/images/install.tar"]).await.context("run deploy/dev/install-images").map(drop)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.path().join(name), text)?)
    }

    /// Runs a command in the copy, with the tarball's programs on the path.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let ours = [self.folder.path().join("bin"), target_path("dev/bin")];
        let output = Command::new(argv[0])
            .args(&argv[1..])
            .current_dir(self.folder.path())
            .env("PATH", std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&inherited)))?)
            .env("KUBECONFIG", target_path("dev/kubeconfig"))
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await
            .with_context(|| format!("cannot start {}", argv[0]))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "`{}` failed: {stderr}\n{stdout}", argv.join(" "));
        Ok(stdout.trim_end().to_owned())
    }

    fn file(&self, ending: &str) -> Result<String> {
        let mut names = fs::read_dir(self.folder.path())?.flatten().filter_map(|it| it.file_name().into_string().ok());
        names.find(|name| name.ends_with(ending)).with_context(|| format!("target/dist has no *{ending}"))
    }
}
