//! Messages from the controller, to and from protobuf.

use keelstone_model::{Bytes, DiskOrder, Down, Invalid, IoLimits, Order, Session, Version, VolumeOrder, limits};

use super::values::{filesystem_in, filesystem_out, home_in, home_out, key_in, key_out, parse, required, uuid};
use super::{Message, pb};

impl Message for Down {
    const DIRECTION: &str = "down";

    fn topic(&self) -> &'static str {
        match self {
            Self::Order { .. } => "order",
            Self::Resync { .. } => "resync",
        }
    }

    fn encode(&self) -> Vec<u8> {
        let body = match self {
            Self::Order { session, order } => pb::down::Body::Order(order_out(*session, order)),
            Self::Resync { nonce, after } => {
                pb::down::Body::Resync(pb::Resync { nonce: *nonce, after: after.as_ref().map(key_out) })
            }
        };
        prost::Message::encode_to_vec(&pb::Down { body: Some(body) })
    }

    fn decode_unchecked(bytes: &[u8]) -> Result<Self, Invalid> {
        Ok(match required(parse::<pb::Down>(bytes)?.body, "body")? {
            pb::down::Body::Order(order) => Self::Order { session: Session(order.session), order: order_in(order)? },
            pb::down::Body::Resync(resync) => {
                Self::Resync { nonce: resync.nonce, after: resync.after.map(key_in).transpose()? }
            }
        })
    }
}

fn order_out(session: Session, order: &Order) -> pb::Order {
    let (cluster, name, kind) = match order {
        Order::Volume(volume) => {
            let kind = pb::order::Kind::Volume(pb::VolumeOrder {
                claim: volume.claim.clone(),
                size: volume.size.0,
                home: home_out(volume.home),
                thin: volume.thin,
                copy: volume.copy.map(Into::into),
                host_mount: volume.host_mount.as_ref().map(filesystem_out),
                delete: volume.delete,
                stop: volume.stop,
                iops: volume.limits.iops,
                throughput: volume.limits.throughput.0,
            });
            (volume.cluster, volume.name.to_string(), kind)
        }
        Order::Disk(disk) => {
            let kind = pb::order::Kind::Disk(pb::DiskOrder { wipe: disk.wipe, initialized: disk.initialized });
            (disk.cluster, disk.name.clone(), kind)
        }
    };
    let (id, version) = (order.id().into(), order.version().0);
    pb::Order { session: session.0, id, version, cluster: cluster.into(), name, kind: Some(kind) }
}

fn order_in(order: pb::Order) -> Result<Order, Invalid> {
    let (id, version, cluster) = (uuid(order.id)?, Version(order.version), uuid(order.cluster)?);
    Ok(match required(order.kind, "kind")? {
        pb::order::Kind::Volume(volume) if volume.size == 0 || Bytes(volume.size) > limits::VOLUME_BYTES => {
            return Err(Invalid(format!("no volume has {} bytes", volume.size)));
        }
        pb::order::Kind::Volume(volume) => Order::Volume(VolumeOrder {
            id,
            version,
            cluster,
            name: order.name.try_into()?,
            claim: volume.claim,
            size: Bytes(volume.size),
            home: home_in(volume.home)?,
            thin: volume.thin,
            copy: volume.copy.map(uuid).transpose()?,
            host_mount: volume.host_mount.map(filesystem_in).transpose()?,
            delete: volume.delete,
            stop: volume.stop,
            limits: IoLimits { iops: volume.iops, throughput: Bytes(volume.throughput) },
        }),
        pb::order::Kind::Disk(pb::DiskOrder { wipe, initialized }) => {
            Order::Disk(DiskOrder { id, version, cluster, name: order.name, wipe, initialized })
        }
    })
}
