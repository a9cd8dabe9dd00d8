apiVersion: batch/v1
kind: Job
metadata:
  name: lvm-version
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
              lvm config --type default devices/dir
