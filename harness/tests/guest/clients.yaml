apiVersion: batch/v1
kind: Job
metadata:
  name: logical-volume
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/pvcheck/lvm:packaged
          command:
            - sh
            - -ec
            - |
              # It is larger than either disk.
              lvcreate --yes --name first --size 100M data
              mke2fs -q /dev/data/first
          env: [{name: DM_DISABLE_UDEV, value: "1"}]
          securityContext: {privileged: true}
          volumeMounts: [{name: devices, mountPath: /dev}]
          terminationMessagePath: /tmp/termination-log
      volumes: [{name: devices, hostPath: {path: /dev}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: smb-client
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: docker.io/library/busybox:1.37
          command:
            - sh
            - -ec
            - |
              share() {
                mount -t cifs ${backend:smb.source} /tmp -o "username=${backend:smb.username},password=$1"
              }
              if share wrong; then exit 1; fi
              share ${backend:smb.password} && echo written >/tmp/file && umount /tmp
              share ${backend:smb.password} && grep written /tmp/file && umount /tmp
          securityContext: {privileged: true}
