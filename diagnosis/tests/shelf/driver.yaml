# A CSI driver that is laid out as most are, and has no fault. Its own image does not exist.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: shelf.example.com
spec:
  attachRequired: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shelf
provisioner: shelf.example.com
allowVolumeExpansion: true
parameters:
  csi.storage.k8s.io/provisioner-secret-name: backend
  csi.storage.k8s.io/provisioner-secret-namespace: shelf
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: shelf
driver: shelf.example.com
deletionPolicy: Delete
---
apiVersion: v1
kind: Secret
metadata:
  name: backend
stringData:
  password: not-a-real-one
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shelf-controller
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattributesclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments, volumeattachments/status]
    verbs: [list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotclasses]
    verbs: [get, list, watch, update]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumesnapshotcontents/status]
    verbs: [get, list, watch, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shelf-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: shelf-controller # the wide role
subjects:
  - kind: ServiceAccount
    name: controller
    namespace: shelf # the wide binding
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: controller
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [backend]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: controller
subjects:
  - kind: ServiceAccount
    name: controller
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  replicas: 1
  selector:
    matchLabels: {app: controller}
  template:
    metadata:
      labels: {app: controller}
    spec:
      serviceAccountName: controller
      containers:
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          args: [--csi-address=/provisioner/csi.sock, --leader-election]
          volumeMounts: [{name: socket, mountPath: /provisioner}]
        - {name: attacher, image: "registry.k8s.io/sig-storage/csi-attacher:v4.13.1", args: [--csi-address=/csi/csi.sock], volumeMounts: [{name: socket, mountPath: /csi}]}
        - {name: resizer, image: "registry.k8s.io/sig-storage/csi-resizer:v2.3.1", args: [--csi-address=/csi/csi.sock], volumeMounts: [{name: socket, mountPath: /csi}]}
        - {name: snapshotter, image: "registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1", args: [--csi-address=/csi/csi.sock, --feature-gates=CSIVolumeGroupSnapshot=false], volumeMounts: [{name: socket, mountPath: /csi}]}
        - name: shelf
          image: example.com/shelf:v1.0.0
          args: [--endpoint=unix:///controller/csi.sock, --drivername=shelf.example.com]
          volumeMounts: [{name: socket, mountPath: /controller}]
      volumes:
        - {name: socket, emptyDir: {}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
spec:
  selector:
    matchLabels: {app: node}
  template:
    metadata:
      labels: {app: node}
    spec:
      containers:
        - {name: registrar, image: "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0", args: [--csi-address=/csi/csi.sock, --kubelet-registration-path=/var/lib/kubelet/plugins/shelf/csi.sock], volumeMounts: [{name: socket, mountPath: /csi}, {name: registry, mountPath: /registration}]}
        - name: shelf
          image: example.com/shelf:v1.0.0
          args: [--drivername=shelf.example.com, --endpoint=unix:///node/csi.sock]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /node}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/shelf, type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
