#!/usr/bin/env bash
# check_image.sh MODEL [ROOTFS]: builds the CPU image without a Docker engine or a registry, on a base made
# by debootstrap, and scores a sampled row with it. Needs root, buildah and debootstrap.
set -euo pipefail
cd "$(dirname "$0")/.."
model=$(realpath "$1")
rootfs=${2:-$(mktemp -d)}
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker STORAGE_DRIVER=vfs

[ -x "$rootfs/usr/bin/python3" ] ||
  debootstrap --variant=minbase --include=python3,python3-pip,python3-venv,ca-certificates bookworm "$rootfs"
base=$(buildah from scratch)
buildah add --quiet "$base" "$rootfs" /
buildah config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" latentd-base
# With this machine's certificates, so that pip works behind a proxy too.
buildah build --quiet --target cpu --build-arg BASE=localhost/latentd-base --tag latentd:check \
  --volume /etc/ssl/certs:/etc/ssl/certs:ro .

container=$(buildah from latentd:check)
trap 'buildah rm "$container" >/dev/null' EXIT
health=$(buildah inspect --type image --format '{{index .Docker.Config.Healthcheck.Test 3}}' latentd:check)
buildah run --volume "$model:/models/model:ro" --env "HEALTH=$health" --env LATENTD_HOST=127.0.0.1 "$container" sh -ec '
  echo "user $(id -u), $(du -sm /opt/latentd | cut -f1) MB of packages"
  latentd serve /models &
  for attempt in $(seq 60); do python -c "$HEALTH" 2>/dev/null && break; sleep 0.5; done
  python -c "$HEALTH"
  latentd sample grpc://127.0.0.1:9000 --count 1 --out row.csv
  latentd score grpc://127.0.0.1:9000 row.csv --out score.csv
  cat score.csv
  kill $! && wait $!'
