{{- $fault := .Values.fault }}
apiVersion: storage.k8s.io/{{ eq $fault "dropped-api" | ternary "v1beta1" "v1" }}
kind: CSIDriver
metadata:
  name: shelf.example.com
spec:
  attachRequired: true
  fsGroupPolicy: File
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shelf
provisioner: {{ eq $fault "class-name" | ternary "shelves" "shelf" }}.example.com
allowVolumeExpansion: true
parameters:
  aisle: north
  # The user is meant to create this Secret.
  csi.storage.k8s.io/provisioner-secret-name: shelf-login
  csi.storage.k8s.io/provisioner-secret-namespace: {{ .Release.Namespace }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: shelf
driver: {{ eq $fault "snapshot-class-name" | ternary "shelves" "shelf" }}.example.com
deletionPolicy: Delete
