{{- if .Values.hook.script }}
{{- $token := randAlpha 8 | lower }}
# The script sees these, to tell which rendering was installed and whether it was patched.
apiVersion: v1
kind: ConfigMap
metadata:
  name: facts-{{ $token }}
data:
  LOOKED_UP: {{ lookup "v1" "Namespace" "" "kube-system" | empty | ternary "nothing" "cluster" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: after-install
  annotations: {helm.sh/hook: post-install, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      {{- if .Values.hook.picksNodes }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]
      {{- end }}
      containers:
        - name: script
          image: {{ .Values.hook.image }}
          command: [sh, -exc, {{ .Values.hook.script | quote }}]
          envFrom: [{configMapRef: {name: facts-{{ $token }}}}]
---
# pvcheck must wait for the name that was installed, not for the one that it rendered first.
apiVersion: batch/v1
kind: Job
metadata:
  name: once-{{ $token }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: nothing, image: "busybox:1.37", command: ["true"]}]
{{- end }}
