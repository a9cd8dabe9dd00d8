# shellcheck shell=bash
# Runs outside the guest, in its home folder, and builds every image that the checks need.
cp "$PROJECT/fixtures/data/repros/efs-leader-lock/manifests.yaml" shares.yaml
CGO_ENABLED=0 go build -C "$PROJECT/fixtures/data/programs" -trimpath -gcflags='all=-l -dwarf=false' \
  -o "$PWD/" ./provisioner
pvcheck run csi-reference images.yaml --rbac-only --cluster local --pull never --out "$(mktemp -d -p .)"
