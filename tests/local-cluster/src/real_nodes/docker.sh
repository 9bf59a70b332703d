#!/bin/sh
# Stands in for the `docker` command, with buildah. Images stay under $NEBULA_IMAGE_STORE.
set -eu
store=$NEBULA_IMAGE_STORE
# buildah keeps a Dockerfile's cache mounts under TMPDIR.
export TMPDIR="$store/tmp"
mkdir -p "$TMPDIR"
buildah() { command buildah --root "$store/layers" --runroot "$store/run" "$@"; }

verb=$1
shift
case $verb in
build)
    # There is no network here, so the two base images are made locally. The build image is nearly
    # empty, and borrows this machine's compilers and downloaded crates.
    for folder in /usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec /etc/alternatives; do
        [ ! -d $folder ] || set -- --volume "$folder:$folder:ro" "$@"
    done
    buildah build --pull-never --isolation chroot \
        --volume "$(rustc --print sysroot):/rust:ro" \
        --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry:ro" \
        --build-arg BUILD_IMAGE=localhost/build-base --build-arg RUNTIME_IMAGE=localhost/runtime-base \
        --build-arg CARGO_PROFILE=dev --build-arg CARGO_OPTIONS=--offline "$@"
    buildah rmi --prune
    ;;
pull)
    buildah pull "$1"
    ;;
push)
    # The local registry serves this folder under every registry's name. Compressing costs more
    # time than it saves.
    folder=$store/registry/${1#*/}
    rm -rf "$folder"
    mkdir -p "$folder"
    buildah push --quiet --disable-compression "$1" "dir:$folder"
    # containerd asks for the manifest again, by its digest.
    digest=$(sha256sum < "$folder/manifest.json")
    cp "$folder/manifest.json" "$folder/${digest%% *}"
    ;;
*)
    echo "this stand-in for docker has only build, pull and push, and not $verb" >&2
    exit 2
    ;;
esac
