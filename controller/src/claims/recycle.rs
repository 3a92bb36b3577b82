//! The recycle bin. A released PersistentVolume simply stays until its time is up.
//!
//! That the time is up is written to it before its data is ordered deleted, so this and an undelete cannot both succeed.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::jiff::Timestamp;
use keelstone_api::{ClassParameters, DELETE_AFTER_ANNOTATION, EXPIRED_ANNOTATION, RETAIN_FOR_ANNOTATION};
use keelstone_model::Invalid;
use kube::ResourceExt;

use super::persistent::is_released;
use crate::Controller;
use crate::cluster::{Object, Watched};
use crate::volumes::Placed;

/// Its data is to be deleted now.
pub(crate) fn is_doomed(volume: &PersistentVolume) -> bool {
    let has = |key| volume.annotations().contains_key(key);
    is_released(volume) && (!has(RETAIN_FOR_ANNOTATION) || has(EXPIRED_ANNOTATION))
}

impl Controller {
    /// Returns whether its annotations are as they should be.
    pub(super) fn tend_recycle_bin(&mut self, volume: &Arc<PersistentVolume>, placed: Option<&Placed>) -> bool {
        if !is_released(volume) {
            let is_ours = |key: &String| key == DELETE_AFTER_ANNOTATION || key == EXPIRED_ANNOTATION;
            return self.update(&**volume, |it| it.annotations_mut().retain(|key, _| !is_ours(key)));
        }
        let object = Object::PersistentVolume(volume.clone());
        let Some(retention) = object.annotation(RETAIN_FOR_ANNOTATION).filter(|_| !is_doomed(volume)) else {
            return true;
        };
        let until = object.annotation(DELETE_AFTER_ANNOTATION);
        let date = match until {
            Some(date) => date
                .trim()
                .parse::<Timestamp>()
                .map_err(|_| Invalid(format!("{date:?} is not a date like 2030-01-31T12:00:00Z"))),
            None => ClassParameters::read_retention(retention)
                .map(|time| self.date().0.saturating_add(time).unwrap_or(Timestamp::MAX)),
        };
        let (key, value) = match date {
            // A volume without an object may be one that a restore has not brought back yet.
            _ if placed.is_some_and(|placed| placed.object.is_condemned()) => (EXPIRED_ANNOTATION, "true".into()),
            Ok(date) if until.is_none() => (DELETE_AFTER_ANNOTATION, format!("{date:.0}")),
            Ok(date) if self.is_past(date) => (EXPIRED_ANNOTATION, "true".into()),
            Ok(_) => return true,
            Err(why) => {
                self.warn(&object, "InvalidSpec", &format!("it is kept until its annotations are mended: {why}"));
                return true;
            }
        };
        if key == DELETE_AFTER_ANNOTATION && !self.await_write(&volume.key()) {
            self.inform(
                &object,
                "Retained",
                &format!("until {value}, `keelstone undelete {}` brings its claim back", volume.name_any()),
            );
        }
        self.update(&**volume, |it| drop(it.annotations_mut().insert(key.into(), value)))
    }
}
