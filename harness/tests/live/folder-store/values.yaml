rbac:
  podLogs: true
  # The default is the release's namespace, which is the right one.
  subjectNamespace: ""
workers: 4
hook:
  # A shell script to run after the install. With none there is no hook.
  script: ""
  picksNodes: false
  image: busybox:1.37
