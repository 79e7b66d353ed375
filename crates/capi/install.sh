#!/bin/sh
# Builds the C library, and installs it with its header and its files for pkg-config and CMake.
set -eu
usage="usage: $0 [--runtime-only | --cpu-only | --from FOLDER_OF_BUILT_LIBRARIES] PREFIX"
here=$(cd "$(dirname "$0")" && pwd)
features=
built=
case "$#,${1-}" in
    2,--runtime-only) features="--no-default-features --features accelerators"; shift ;;
    2,--cpu-only) features=--no-default-features; shift ;;
    3,--from) built=$2; shift 2 ;;
    1,[!-]*) ;;
    *) echo "$usage" >&2; exit 2 ;;
esac
prefix=$1

if [ -z "$built" ]; then
    # Link-time optimisation needs the library for Rust left out.
    cargo rustc --manifest-path "$here/Cargo.toml" --profile library $features --crate-type cdylib,staticlib
    built=$(cargo metadata --manifest-path "$here/Cargo.toml" --format-version 1 --no-deps |
        sed 's/.*"target_directory":"\([^"]*\)".*/\1/')/${CARGO_BUILD_TARGET-}/library
fi
version=$(cargo pkgid --offline --manifest-path "$here/Cargo.toml" | sed 's/.*[@#]//')

install -D -m 644 "$here/include/precast.h" "$prefix/include/precast.h"
install -D -m 644 "$built/libprecast_capi.a" "$prefix/lib/libprecast.a"
install -D -m 755 "$built/libprecast_capi.so" "$prefix/lib/libprecast.so.1"
ln -sf libprecast.so.1 "$prefix/lib/libprecast.so"
for file in pkgconfig/precast.pc cmake/precast/precast-config.cmake cmake/precast/precast-config-version.cmake; do
    sed "s/@VERSION@/$version/" "$here/package/${file##*/}" | install -D -m 644 /dev/stdin "$prefix/lib/$file"
done
echo "installed precast $version in $prefix"
