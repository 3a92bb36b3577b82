//! What a disk says about its health, through `smartctl`.

use keelstone_model::Health;
use serde_json::Value;

use super::{command, devices};
use crate::host::Device;

/// The bits of an NVMe drive's critical warning, but for the second, which only says that it is hot just now.
const NVME_WARNINGS: [(u64, &str); 5] = [
    (1, "its spare blocks are running out"),
    (4, "its reliability has degraded"),
    (8, "it has become read-only"),
    (16, "its cache is no longer safe from power loss"),
    (32, "its persistent memory has become read-only"),
];
const REALLOCATED_SECTORS: u64 = 5;

pub(super) fn read(device: &Device) -> Option<Health> {
    devices::sysfs(device).join("device").exists().then_some(())?;
    // Its exit status is a set of flags, which the JSON also has. A disk that sleeps is left asleep.
    let output =
        command::output("smartctl", &[&"--json=c", &"--health", &"--attributes", &"--nocheck=standby", &device.path]);
    parse(&serde_json::from_slice(&output.ok()?.stdout).ok()?)
}

fn parse(said: &Value) -> Option<Health> {
    let (has_passed, nvme) = (said["smart_status"]["passed"].as_bool()?, &said["nvme_smart_health_information_log"]);
    let failure = match nvme["critical_warning"].as_u64() {
        Some(bits) => NVME_WARNINGS.iter().find(|(bit, _)| bits & bit != 0).map(|(_, meaning)| *meaning),
        None => (!has_passed).then_some("it has failed its SMART self-assessment"),
    };
    let mut attributes = said["ata_smart_attributes"]["table"].as_array().into_iter().flatten();
    let reallocated = attributes.find(|it| it["id"] == REALLOCATED_SECTORS).and_then(|it| it["raw"]["value"].as_u64());
    Some(Health {
        failure: failure.map(Into::into),
        celsius: said["temperature"]["current"].as_u64().filter(|&celsius| celsius > 0),
        worn_percent: nvme["percentage_used"].as_u64().or(said["scsi_percentage_used_endurance_indicator"].as_u64()),
        defects: nvme["media_errors"].as_u64().or(reallocated).or(said["scsi_grown_defect_list"].as_u64()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failing_disk_is_told_from_a_hot_one_and_from_one_that_does_not_say() {
        let nvme = |bits: u64| json!({"smart_status": {"passed": bits == 0}, "nvme_smart_health_information_log": {"critical_warning": bits}});
        assert_eq!(parse(&nvme(2)).unwrap().failure, None);
        assert_eq!(parse(&nvme(6)).unwrap().failure.unwrap(), "its reliability has degraded");
        let table = json!([{"id": 1, "raw": {"value": 9}}, {"id": 5, "raw": {"value": 812}}]);
        let sata =
            parse(&json!({"smart_status": {"passed": false}, "ata_smart_attributes": {"table": table}})).unwrap();
        assert_eq!((sata.failure.is_some(), sata.defects), (true, Some(812)));
        assert_eq!(parse(&json!({"smartctl": {"exit_status": 2}})), None);
    }
}
