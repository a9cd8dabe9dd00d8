version: 1
name: logical-volume
description: A pod writes to a logical volume that was made from `disks`, and another reads it
steps:
  - apply:
      object:
        apiVersion: v1
        kind: PersistentVolume
        metadata: {name: first}
        spec:
          capacity: {storage: 100Mi}
          accessModes: [ReadWriteOnce]
          local: {path: /dev/data/first, fsType: ext4}
          nodeAffinity:
            required:
              nodeSelectorTerms:
                - matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]
  - apply:
      object:
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {name: data}
        spec:
          storageClassName: ""
          volumeName: first
          accessModes: [ReadWriteOnce]
          resources: {requests: {storage: 100Mi}}
  - write: {claim: data, data: one}
  - read: {claim: data, data: one}
