# A provisioner of folders on the NFS backend, beside clients of the other backends.
version: 1
manifests: [shares.yaml]
namespace: shares
backends: [nfs, smb]
disks: {count: 2, size: 64Mi, volumeGroup: data}
prerequisites:
  - name: clients
    manifests: [clients.yaml]
scenarios: [logical-volume.yaml]
capabilities: {sharedAccess: true}
images:
  - name: localhost/pvcheck/shares-provisioner:built-in
    files: [{from: provisioner, to: /provisioner}]
    entrypoint: [/provisioner]
patches:
  - target: {kind: Deployment}
    json:
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [--name=pvcheck.test/shares, "--root=${backend:nfs.path}", "--server=${backend:nfs.host}"]
      - op: replace
        path: /spec/template/spec/containers/0/volumeMounts/0/mountPath
        value: ${backend:nfs.path}
      - op: replace
        path: /spec/template/spec/volumes/0
        value: {name: shares, nfs: {server: "${backend:nfs.host}", path: "${backend:nfs.path}"}}
