//! Which disks a LocalDiskClaim describes.

use glob::Pattern;
use keelstone_api::{DiskOwner, LocalDisk, LocalDiskClaimSpec};
use keelstone_model::{Bytes, Invalid, NodeName, PoolClass, plain_wwn};
use kube::ResourceExt;
use kube::core::Selector;

pub(super) enum Nodes {
    One(NodeName),
    Matching(Selector),
}

pub(super) struct Wish {
    pub owner: DiskOwner,
    pub nodes: Nodes,
    pub group: Option<String>,
    pub treat_as: Option<PoolClass>,
    class: Option<PoolClass>,
    sizes: std::ops::RangeInclusive<Bytes>,
    names: Vec<String>,
    paths: Vec<Pattern>,
}

impl Wish {
    pub fn read(spec: &LocalDiskClaimSpec) -> Result<Self, Invalid> {
        let owner = DiskOwner::parse(&spec.owner).map_err(|error| error.at("spec.owner"))?;
        if spec.wipe && owner == DiskOwner::Reserved {
            return Err(Invalid("spec.wipe: a reserved disk is never written; leave it unset".into()));
        }
        let group = Some(spec.existing_volume_group.trim().to_owned()).filter(|name| !name.is_empty());
        let describes_disks = spec.description.as_ref().is_some_and(|it| *it != Default::default());
        if group.is_some() && (owner != DiskOwner::LvmPool || spec.wipe || describes_disks) {
            return Err(Invalid("spec.existingVolumeGroup: it needs the owner local-storage, and takes no disks; leave description and wipe unset".into()));
        }
        let treat_as = Some(spec.disk_class.trim()).filter(|text| !text.is_empty()).map(PoolClass::from_disk_type);
        let nodes = match (spec.node_name.trim(), &spec.node_selector) {
            ("", Some(selector)) => Selector::try_from(selector.clone())
                .map(Nodes::Matching)
                .map_err(|error| Invalid(format!("spec.nodeSelector: {error}")))?,
            ("", None) | (_, Some(_)) => return Err(Invalid("set one of spec.nodeName and spec.nodeSelector".into())),
            (name, None) => Nodes::One(name.parse().map_err(|error: Invalid| error.at("spec.nodeName"))?),
        };
        let description = spec.description.clone().unwrap_or_default();
        let class = Some(description.disk_type.trim()).filter(|text| !text.is_empty()).map(PoolClass::from_disk_type);
        let (least, most) = (description.capacity.unwrap_or(0), description.max_capacity.unwrap_or(i64::MAX));
        if least < 0 || most < least {
            return Err(Invalid("spec.description: capacity must lie between 0 and maxCapacity".into()));
        }
        let pattern = |text: &String| {
            Pattern::new(text.trim())
                .map_err(|error| Invalid(format!("spec.description.devicePaths: {text:?}: {error}")))
        };
        Ok(Self {
            owner,
            nodes,
            group,
            treat_as: treat_as.transpose().map_err(|error| error.at("spec.diskClass"))?,
            class: class.transpose().map_err(|error| error.at("spec.description.diskType"))?,
            sizes: Bytes::from_api(least)..=Bytes::from_api(most),
            names: description.local_disk_names.iter().map(|name| name.trim().to_ascii_lowercase()).collect(),
            paths: description.device_paths.iter().map(pattern).collect::<Result<_, _>>()?,
        })
    }

    /// The LVM pool that the disk would join.
    pub fn pool_for(&self, disk: &LocalDisk) -> Option<PoolClass> {
        self.treat_as.or(disk.spec.disk_attributes.class.parse().ok()).filter(|_| self.owner == DiskOwner::LvmPool)
    }

    /// Why the description leaves this disk out.
    pub fn mismatch(&self, disk: &LocalDisk) -> Option<String> {
        let (spec, size) = (&disk.spec, Bytes::from_api(disk.spec.capacity));
        let has_path =
            |pattern: &Pattern| spec.dev_links.iter().chain([&spec.device_path]).any(|it| pattern.matches(it));
        if !self.names.is_empty() && !self.names.contains(&disk.name_any()) {
            Some("it is not in localDiskNames".into())
        } else if !self.paths.is_empty() && !self.paths.iter().any(has_path) {
            Some(format!("neither {} nor its links are in devicePaths", spec.device_path))
        } else if self.class.is_some_and(|class| class.name() != spec.disk_attributes.class) {
            Some(format!("its type is {}", spec.disk_attributes.class))
        } else {
            (!self.sizes.contains(&size)).then(|| format!("its size is {size}"))
        }
    }
}

/// Nothing is written on a reserved disk, so it gets another name when a twin comes or udev's record goes.
/// Two disks of one size are known to differ only by a serial, or failing that a WWN, that both of them give.
pub(super) fn may_be_one_disk(a: &LocalDisk, b: &LocalDisk) -> bool {
    let ids =
        |disk: &LocalDisk| [disk.spec.disk_attributes.serial_number.clone(), plain_wwn(&disk.spec.disk_attributes.wwn)];
    let mut given_by_both = ids(a).into_iter().zip(ids(b)).filter(|(a, b)| !a.is_empty() && !b.is_empty());
    a.spec.capacity == b.spec.capacity && given_by_both.next().is_none_or(|(a, b)| a == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disk_7_a_reserved_disk_is_not_taken_for_another_when_it_says_less_about_itself() {
        let disk = |(serial, wwn): (&str, &str)| {
            let mut disk = LocalDisk::new("disk", Default::default());
            (disk.spec.disk_attributes.serial_number, disk.spec.disk_attributes.wwn) = (serial.into(), wwn.into());
            disk
        };
        let may_be = |other| may_be_one_disk(&disk(("S1", "0x5A")), &disk(other));
        assert!([("S1", "t10.other"), ("", "naa.5a"), ("", "")].into_iter().all(may_be));
        assert!(![("S2", "0x5A"), ("", "0x5B")].into_iter().any(may_be));
    }
}
