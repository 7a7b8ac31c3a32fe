#!/bin/bash
# Runs build-fuzz/tests/fuzz/fuzz on each target in turn. `./do fuzz` builds it first.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "$here/../../build-fuzz")
all=$(basename -s .c "$here"/targets/*.c)

usage() {
    echo "Usage: ./do fuzz [TARGET...] [--seconds N]"
    echo "Runs each target for N seconds, 600 by default. The targets: ${all//$'\n'/ }"
}

seconds=600
targets=()
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --seconds) seconds=${2:-} && shift $(($# > 1)) ;;
    --seconds=*) seconds=${1#*=} ;;
    *) targets+=("$1") ;;
    esac
    shift
done
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { usage >&2 && exit 2; }
((${#targets[@]})) || mapfile -t targets <<<"$all"
for target in "${targets[@]}"; do
    [[ -f $here/targets/$target.c ]] || { echo "There is no target $target." && usage && exit 2; } >&2
done

mkdir -p "$build/found"
failed=0
for target in "${targets[@]}"; do
    corpus=$build/corpus/$target log=$build/$target.log
    mkdir -p "$corpus"
    TIMEFORMAT="$target: %1U s of user and %1S s of system time"
    if time FUZZ_TARGET=$target FUZZ_SEEDS=$corpus UBSAN_OPTIONS=print_stacktrace=1 "$build/tests/fuzz/fuzz" \
        -max_total_time="$seconds" -max_len=4096 -timeout=60 -artifact_prefix="$build/found/$target-" \
        "$corpus" >"$log" 2>&1; then
        echo "$target: $(tail -n 1 "$log")"
    else
        grep -v '^#[0-9]' "$log" | tail -n 60
        echo "$target failed. To repeat it: FUZZ_TARGET=$target $build/tests/fuzz/fuzz FILE"
        failed=1
    fi
done
exit $failed
