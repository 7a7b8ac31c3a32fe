#!/bin/sh
# from-debian-index.sh MIRROR source|binary PACKAGE FROM BELOW OUTPUT
#
# Downloads to OUTPUT the newest version of PACKAGE, from FROM up to but not including BELOW, that Debian
# stable or unstable holds, and prints that version. Of a source package it takes upstream's tar file.
# apt checks the index's signature and the file's hash. The machine's own apt lists stay untouched.
set -eu
mirror=$1 kind=$2 package=$3 from=$4 below=$5 output=$6

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial parts

private() {
    tool=$1
    shift
    "$tool" -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts="$scratch/parts" \
        -o Dir::State::Lists="$scratch/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$scratch" \
        -o Acquire::Languages=none -o Acquire::Retries=0 -o Acquire::http::Timeout=15 \
        -o APT::Sandbox::User="$(id -un)" "$@"
}

if [ "$kind" = source ]; then type=deb-src show=showsrc; else type=deb show=show; fi
for suite in sid trixie; do
    echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done >sources.list
# One suite is enough, so a failure here counts only if no version turns up below.
private apt-get -qq update >&2 || true

best=
for version in $(private apt-cache "$show" "$package" | sed -n 's/^Version: //p'); do
    if dpkg --compare-versions "$version" ge "${best:-$from}" && dpkg --compare-versions "$version" lt "$below~"; then
        best=$version
    fi
done
if [ -z "$best" ]; then
    echo "found no $package from $from and below $below" >&2
    exit 1
fi

if [ "$kind" = source ]; then
    private apt-get -qq source --download-only "$package=$best" >&2
    rm -f ./*.asc
    mv ./*.orig.tar.* "$output"
else
    private apt-get -qq download "$package=$best" >&2
    mv ./*.deb "$output"
fi
echo "$best"
