//! StorageClass parameters.

use std::collections::BTreeMap;

use keelstone_model::{Bytes, FsKind, Invalid, PoolClass, one_of};

use crate::refuse_unsupported;

/// What a volume is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// `None` takes the first class that any node has.
    Pool(Option<PoolClass>),
    Disk(PoolClass),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassParameters {
    pub backing: Backing,
    pub filesystem: FsKind,
    pub thin: bool,
    /// A floor on the size of each claim.
    pub least_size: Bytes,
}

const FS_TYPE: &str = "csi.storage.k8s.io/fstype";

/// Each parameter's name, what it takes and does, and its default.
const ACCEPTED: [(&str, &str, &str); 10] = [
    ("poolClass", "The pool: `NVMe`, `SSD`, `HDD` or `File`.", "The first of these that any node has"),
    ("diskType", "`NVMe`, `SSD` or `HDD` asks for a whole disk. Not with `poolClass` or `thin`.", ""),
    (FS_TYPE, "`ext4`, or `xfs` for volumes of at least 300Mi.", "`ext4`"),
    ("thin", "`true` makes a sparse file. It is still charged in full.", "`false`"),
    ("minCap", "A floor on each claim's size, such as `1Gi`.", ""),
    ("replicaNumber", "The number of copies. Only `1`.", "`1`"),
    ("convertible", "Whether copies can be added. Only `false`.", "`false`"),
    ("poolType", "Only `REGULAR`. It has no effect.", ""),
    ("volumeKind", "Only `LVM`. It has no effect.", ""),
    ("striped", "`true` or `false`. It has no effect.", ""),
];

/// Parameters of features that this release lacks, with the value, if any, that asks for nothing.
const UNSUPPORTED: [(&str, &str, &str); 10] = [
    ("provision-iops-on-creation", "0", "I/O limits"),
    ("provision-throughput-on-creation", "0", "I/O limits"),
    ("encryptType", "", "encryption"),
    ("encryptSecret", "", "encryption"),
    ("policies", "", "volume policies"),
    ("onLost", "Keep", "deleting the claims of lost volumes"),
    ("retainFor", "", "a recycle bin"),
    ("failover", "false", "failover"),
    ("remoteAccess", "false", "remote access"),
    ("rebuildAfter", "", "rebuilding copies"),
];

impl ClassParameters {
    /// For the reference: each parameter's name, meaning and default, in Markdown.
    pub fn described() -> impl Iterator<Item = [String; 3]> {
        let accepted = ACCEPTED.map(|(name, meaning, default)| [name, meaning, default].map(String::from));
        let refused = UNSUPPORTED.map(|(name, off, feature)| {
            let default = if off.is_empty() { String::new() } else { format!("`{off}`") };
            [name.into(), format!("Leave it unset: this release does not support {feature}."), default]
        });
        accepted.into_iter().chain(refused)
    }

    pub fn parse(parameters: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        let given = Given::sort(parameters)?;
        let flag = |text: &str| one_of(text, &[("true", true), ("false", false)]);
        let copies = given.read("replicaNumber", |text| one_of(text, &[("1", 1), ("2", 2), ("3", 3), ("4", 4)]))?;
        refuse_unsupported(&[
            ("parameter replicaNumber", copies > Some(1), "more than one copy"),
            ("parameter convertible", given.read("convertible", flag)? == Some(true), "more than one copy"),
        ])?;
        // These three are in most existing classes and have no effect.
        given.read("poolType", |text| one_of(text, &[("REGULAR", ())]))?;
        given.read("volumeKind", |text| one_of(text, &[("LVM", ())]))?;
        given.read("striped", flag)?;

        let thin = given.read("thin", flag)?.unwrap_or(false);
        let backing = match (given.read("poolClass", str::parse)?, given.read("diskType", PoolClass::from_disk_type)?) {
            (class, None) => Backing::Pool(class),
            (None, Some(class)) if !thin => Backing::Disk(class),
            (_, Some(_)) => {
                return Err(Invalid("parameter diskType asks for a whole disk; remove poolClass and thin".into()));
            }
        };
        Ok(Self {
            backing,
            filesystem: given.read(FS_TYPE, FsKind::optional)?.flatten().unwrap_or_default(),
            thin,
            least_size: given.read("minCap", str::parse)?.unwrap_or_default(),
        })
    }
}

/// Values by the proper spelling of their parameter.
struct Given<'a>(BTreeMap<&'static str, &'a str>);

impl<'a> Given<'a> {
    fn sort(parameters: &'a BTreeMap<String, String>) -> Result<Self, Invalid> {
        let (mut given, accepted) = (BTreeMap::new(), ACCEPTED.map(|(name, ..)| name));
        for (key, value) in parameters {
            let (key, value) = (key.trim(), value.trim());
            let field = format!("parameter {key}");
            if let Some(name) = accepted.into_iter().find(|name| name.eq_ignore_ascii_case(key)) {
                if given.insert(name, value).is_some_and(|other| !other.eq_ignore_ascii_case(value)) {
                    return Err(Invalid(format!("parameter {name} is given twice with different values; remove one")));
                }
            } else if let Some((_, off, feature)) = UNSUPPORTED.iter().find(|row| row.0.eq_ignore_ascii_case(key)) {
                refuse_unsupported(&[(&field, !value.is_empty() && !value.eq_ignore_ascii_case(off), feature)])?;
            } else {
                refuse_unsupported(&[(&field, key.starts_with("csi.storage.") && key.contains("secret"), "secrets")])?;
                return Err(Invalid(format!("unknown parameter {key:?}; use one of {}", accepted.join(", "))));
            }
        }
        Ok(Self(given))
    }

    fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, Invalid>) -> Result<Option<T>, Invalid> {
        self.0.get(name).map(|text| parse(text).map_err(|error| error.at(&format!("parameter {name}")))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<ClassParameters, Invalid> {
        ClassParameters::parse(&pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let typed = parse(&[("poolclass ", " ssd"), ("thin", "True\r\n"), (FS_TYPE, "XFS"), ("minCap", "1 Gi")]);
        let expected = ClassParameters {
            backing: Backing::Pool(Some(PoolClass::Ssd)),
            filesystem: FsKind::Xfs,
            thin: true,
            least_size: Bytes::gib(1),
        };
        assert_eq!(typed, Ok(expected));
    }

    #[test]
    fn a_stock_hwameistor_class_is_accepted() {
        let stock = [
            ("convertible", "false"),
            ("poolClass", "HDD"),
            ("poolType", "REGULAR"),
            ("replicaNumber", "1"),
            ("striped", "true"),
            ("volumeKind", "LVM"),
        ];
        let read = parse(&stock).unwrap();
        assert_eq!((read.backing, read.filesystem), (Backing::Pool(Some(PoolClass::Hdd)), FsKind::Ext4));
    }

    #[test]
    fn a_refusal_names_the_parameter_and_the_remedy() {
        let cases: [(&[(&str, &str)], &str); 9] = [
            (&[("poolKlass", "SSD")], "unknown parameter \"poolKlass\"; use one of poolClass, diskType"),
            (
                &[("poolClass", "tape")],
                "parameter poolClass: \"tape\" is not accepted; use one of NVMe, SSD, HDD, File",
            ),
            (&[("diskType", "File")], "use one of NVMe, SSD, HDD"),
            (&[(FS_TYPE, "btrfs")], "use one of ext4, xfs"),
            (&[("replicaNumber", "2")], "replicaNumber: this release does not support more than one copy"),
            (&[("encryptType", "LUKS")], "does not support encryption"),
            (&[("csi.storage.k8s.io/node-stage-secret-name", "a")], "does not support secrets"),
            (&[("poolClass", "SSD"), ("diskType", "SSD")], "remove poolClass"),
            (&[("thin", "true"), ("Thin", "false")], "given twice"),
        ];
        for (pairs, expected) in cases {
            let message = parse(pairs).unwrap_err().0;
            assert!(message.contains(expected), "{message}");
        }
    }
}
