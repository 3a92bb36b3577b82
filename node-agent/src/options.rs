//! The agent's command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use glob::Pattern;
use keelstone_model::{Bytes, Invalid, NodeName, PoolClass, limits, one_of};
use keelstone_proto::bus::Server;

/// Serves Keelstone volumes on one node.
#[derive(Debug, clap::Parser)]
#[command(name = "keelstone-agent", version)]
pub struct Options {
    /// This node's name in Kubernetes [default: the host's name]
    #[arg(long, env = "NODE_NAME")]
    pub node_name: Option<NodeName>,

    /// The NATS servers, separated by commas
    #[arg(long, env = "NATS_URL", value_name = "URL", value_delimiter = ',', required_unless_present = "probe")]
    pub nats_url: Vec<Server>,

    /// The certificate authority of the NATS servers, read at each connection
    #[arg(long, value_name = "FILE", default_value = "/var/run/keelstone/ca/ca.crt")]
    pub nats_ca: PathBuf,

    /// A ServiceAccount token for the audience bus.keelstone.io, read at each connection
    #[arg(long, value_name = "FILE", default_value = "/var/run/keelstone/token/token")]
    pub nats_token: PathBuf,

    /// Holds the ledger, and the mounts of spec.hostMount
    #[arg(long, default_value = "/var/lib/keelstone")]
    pub state_dir: PathBuf,

    /// Kubelet's root directory, at the same path as on the host
    #[arg(long, default_value = "/var/lib/kubelet")]
    pub kubelet_root: PathBuf,

    /// Keeps volumes as files in a folder
    #[arg(long, value_name = "PATH,size=SIZE[,class=CLASS]")]
    pub file_pool: Option<FilePoolOption>,

    /// The only disks that the agent may see; links are followed. May be repeated [default: all physical disks]
    #[arg(long, value_name = "GLOB", value_parser = device_pattern)]
    pub devices: Vec<Pattern>,

    /// The address at which other nodes reach this one's storage
    #[arg(long)]
    pub storage_address: Option<IpAddr>,

    /// The port, at that address, on which other agents read copies that are moved or restored
    #[arg(long, value_name = "PORT", default_value_t = 9839)]
    pub storage_port: u16,

    /// The port, at that address, on which copies of mirrored volumes are exported over NVMe/TCP
    #[arg(long, value_name = "PORT", default_value_t = 9840)]
    pub mirror_port: u16,

    /// A copy's node that is silent for about twice this long is taken to have failed
    #[arg(long, value_name = "SECONDS", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=600))]
    pub keep_alive: u32,

    /// The share of its time that the kernel may spend on filling copies of mirrored volumes
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub resync_share: u32,

    /// Bytes a second for wiping a disk, or a pool's volumes, that cannot zero itself
    #[arg(long, value_name = "SIZE", default_value = "100Mi", value_parser = rate)]
    pub wipe_rate: Bytes,

    /// Bytes a second that each move, restore or rollback writes
    #[arg(long, value_name = "SIZE", default_value = "200Mi", value_parser = rate)]
    pub copy_rate: Bytes,

    /// The node's cgroup filesystem, for I/O limits
    #[arg(long, value_name = "FOLDER", default_value = "/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,

    /// After this long a storage tool, such as mkfs or lvm, is stopped and reported. Draining a disk and checking a filesystem have no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub tool_timeout: u64,

    #[command(flatten)]
    pub telemetry: keelstone_telemetry::Options,
}

fn device_pattern(text: &str) -> Result<Pattern, Invalid> {
    if !text.trim().starts_with('/') {
        return Err(Invalid("write a full path, such as /dev/disk/by-id/nvme-*".into()));
    }
    Pattern::new(text.trim()).map_err(|error| Invalid(error.to_string()))
}

fn rate(text: &str) -> Result<Bytes, Invalid> {
    Some(text.parse()?).filter(|&rate| rate >= Bytes::mib(1)).ok_or_else(|| Invalid("the least is 1Mi".into()))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilePoolOption {
    pub path: PathBuf,
    pub size: Bytes,
    pub class: PoolClass,
}

impl FromStr for FilePoolOption {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.split(',').map(str::trim);
        let path = PathBuf::from(parts.next().unwrap_or_default());
        if !path.is_absolute() {
            return Err(Invalid("begin with a full path, as in /var/lib/pool,size=100Gi".into()));
        }
        let (mut size, mut class) = (None, None);
        for part in parts.filter(|part| !part.is_empty()) {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let is_repeated = if one_of(key, &[("size", true), ("class", false)])? {
                size.replace(value.parse::<Bytes>()?).is_some()
            } else {
                class.replace(value.parse::<PoolClass>()?).is_some()
            };
            if is_repeated {
                return Err(Invalid(format!("{key} is given twice")));
            }
        }
        let size = size.filter(|&size| size >= limits::EXTENT);
        let size =
            size.ok_or_else(|| Invalid(format!("give a size of at least {}, as in size=100Gi", limits::EXTENT)))?;
        Ok(Self { path, size, class: class.unwrap_or(PoolClass::File) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_pool_is_read_as_people_type_it() {
        let expected = FilePoolOption { path: "/my pool".into(), size: Bytes::gib(10), class: PoolClass::Ssd };
        assert_eq!("/my pool, Class = ssd , SIZE=10gi,\r\n".parse(), Ok(expected));
    }

    #[test]
    fn a_bad_file_pool_is_refused_with_the_cause() {
        let cases = [
            ("pool,size=1Gi", "full path"),
            ("/pool", "give a size"),
            ("/pool,size=10", "at least 4Mi"),
            ("/pool,size=lots", "is not a size"),
            ("/pool,size=1Gi,size=2Gi", "twice"),
            ("/pool,size=1Gi,kind=SSD", "use one of size, class"),
        ];
        for (text, expected) in cases {
            let message = text.parse::<FilePoolOption>().unwrap_err().0;
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
