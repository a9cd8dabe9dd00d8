# Has the images of the backends assembled, on a machine whose kernel may not mount them.
version: 1
base: local-path
backends: [nfs, smb]
prerequisites:
  - name: lvm
    manifests: [lvm-version.yaml]
