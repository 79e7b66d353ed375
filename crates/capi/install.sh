#!/bin/sh
# Builds the C library, and installs it with its header and its files for pkg-config and CMake.
# CARGO_BUILD_TARGET names another system than this one. On Windows, run it in Git Bash.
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
        sed 's/.*"target_directory":"\([^"]*\)".*/\1/; s|\\\\|/|g')/${CARGO_BUILD_TARGET-}/library
fi
version=$(cargo pkgid --offline --manifest-path "$here/Cargo.toml" | sed 's/.*[@#]//')

put() {
    mkdir -p "$(dirname "$prefix/$3")"
    install -m "$1" "$2" "$prefix/$3"
}
umask 022

# A program finds `shared` when it starts, and is linked through `linked`. The static library needs the `system` ones.
case ${CARGO_BUILD_TARGET:-$(rustc -vV | sed -n 's/^host: //p')} in
    *-windows-msvc)
        # The import library holds the DLL's name, so that must stay as cargo gave it.
        shared=bin/precast_capi.dll linked=lib/precast.lib static=lib/precast_static.lib
        system="advapi32 bcrypt dbghelp kernel32 ntdll userenv ws2_32"
        put 755 "$built/precast_capi.dll" $shared
        put 644 "$built/precast_capi.dll.lib" $linked
        put 644 "$built/precast_capi.lib" $static ;;
    *-windows-*)
        shared=bin/precast_capi.dll linked=lib/libprecast.dll.a static=lib/libprecast.a
        system="advapi32 bcrypt dbghelp kernel32 ntdll userenv ws2_32"
        put 755 "$built/precast_capi.dll" $shared
        put 644 "$built/libprecast_capi.dll.a" $linked
        put 644 "$built/libprecast_capi.a" $static ;;
    *-apple-*)
        shared=lib/libprecast.1.dylib linked=lib/libprecast.dylib static=lib/libprecast.a
        system=iconv
        put 755 "$built/libprecast_capi.dylib" $shared
        ln -sf "${shared##*/}" "$prefix/$linked"
        put 644 "$built/libprecast_capi.a" $static ;;
    *-android*)
        shared=lib/libprecast.so linked=$shared static=lib/libprecast.a
        system="dl log m"
        put 755 "$built/libprecast_capi.so" $shared
        put 644 "$built/libprecast_capi.a" $static ;;
    *)
        shared=lib/libprecast.so.1 linked=lib/libprecast.so static=lib/libprecast.a
        system="pthread dl m"
        put 755 "$built/libprecast_capi.so" $shared
        ln -sf "${shared##*/}" "$prefix/$linked"
        put 644 "$built/libprecast_capi.a" $static ;;
esac

put 644 "$here/include/precast.h" include/precast.h
for file in pkgconfig/precast.pc cmake/precast/precast-config.cmake cmake/precast/precast-config-version.cmake; do
    mkdir -p "$prefix/lib/${file%/*}"
    sed -e "s|@VERSION@|$version|; s|@SHARED@|$shared|; s|@SONAME@|${shared##*/}|; s|@LINKED@|$linked|; s|@STATIC@|$static|" \
        -e "s|@SYSTEM_LIBRARIES@|$system|; s|@SYSTEM_FLAGS@|$(printf ' -l%s' $system)|" \
        "$here/package/${file##*/}" >"$prefix/lib/$file"
done
echo "installed precast $version in $prefix"
