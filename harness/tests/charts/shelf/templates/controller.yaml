{{- $fault := .Values.fault }}
{{- define "shelf.sidecar" }}
          volumeMounts:
            - name: socket
              mountPath: /csi
          args:
            - --csi-address=/csi/{{ .socket | default "csi" }}.sock
            - --leader-election={{ ne .fault "no-leader-election" }}
            - --retry-interval-start=250ms
            - --retry-interval-max=500ms
            - --kube-api-qps=200
            - --kube-api-burst=400
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shelf-controller
spec:
  replicas: {{ eq $fault "no-leader-election" | ternary 2 1 }}
  selector:
    matchLabels:
      app: shelf-controller
  template:
    metadata:
      labels:
        app: shelf-controller
    spec:
      serviceAccountName: shelf-controller
      terminationGracePeriodSeconds: 2
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: shelf
          image: localhost/shelf/driver:1.0.0
          args: [controller, --endpoint=unix:///run/shelf/csi.sock]
          env:
            - name: SHELF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: shelf-login
                  key: token
          ports:
            - name: ready
              containerPort: 8081
          readinessProbe:
            httpGet:
              path: /readyz
              port: ready
            periodSeconds: 1
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket
              mountPath: /run/shelf
        - name: stocktaker
          image: localhost/shelf/driver:1.0.0
          args: [stocktake]
        - name: csi-provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:{{ .Values.provisionerTag }}
          {{- $socket := eq $fault "sidecar-socket" | ternary "controller" "csi" }}
          {{- include "shelf.sidecar" (dict "fault" $fault "socket" $socket) }}
          {{- if semverCompare "<6.2.0" .Values.provisionerTag }}
            - --feature-gates=HonorPVReclaimPolicy=true
          {{- end }}
        {{- if ne $fault "no-attacher" }}
        - name: csi-attacher
          image: registry.k8s.io/sig-storage/csi-attacher:v4.13.1
          {{- include "shelf.sidecar" (dict "fault" $fault) }}
        {{- end }}
        {{- if ne $fault "no-resizer" }}
        - name: csi-resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
          {{- include "shelf.sidecar" (dict "fault" $fault) }}
            - --handle-volume-inuse-error=false
        {{- end }}
        - name: csi-snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
          {{- include "shelf.sidecar" (dict "fault" $fault) }}
            - --feature-gates=CSIVolumeGroupSnapshot=false
      volumes:
        - name: socket
          emptyDir: {}
