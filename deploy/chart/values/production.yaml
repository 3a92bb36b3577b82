# Volumes are whole disks, offered with LocalDiskClaims. Nothing is kept on the nodes' root filesystems but the ledger.
agent:
  filePool:
    enabled: false

storageClasses:
  keelstone:
    enabled: false
  keelstone-nvme:
    parameters: {diskType: NVMe}
  keelstone-ssd:
    parameters: {diskType: SSD}
  keelstone-hdd:
    parameters: {diskType: HDD}

log:
  format: json
