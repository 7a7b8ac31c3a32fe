#!/bin/bash
# Runs build-fuzz/tests/fuzz/fuzz on each target. `./do fuzz` builds it first.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
build=$(readlink -f "$here/../../build-fuzz")
all=$(basename -s .c "$here"/targets/*.c)

usage() {
    echo "Usage: ./do fuzz [TARGET...] [--seconds N] [--jobs N]"
    echo "Runs each target for 600 seconds, as many at once as there are cores, unless told otherwise."
    echo "The targets: ${all//$'\n'/ }"
}

seconds=600
jobs=$(nproc)
targets=()
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --seconds) seconds=${2:-} && shift $(($# > 1)) ;;
    --seconds=*) seconds=${1#*=} ;;
    --jobs) jobs=${2:-} && shift $(($# > 1)) ;;
    --jobs=*) jobs=${1#*=} ;;
    *) targets+=("$1") ;;
    esac
    shift
done
[[ $seconds =~ ^[1-9][0-9]*$ && $jobs =~ ^[1-9][0-9]*$ ]] || { usage >&2 && exit 2; }
((${#targets[@]})) || mapfile -t targets <<<"$all"
for target in "${targets[@]}"; do
    [[ -f $here/targets/$target.c ]] || { echo "There is no target $target." && usage && exit 2; } >&2
done

# For speed, cheap inputs are mutated more often, and ASan keeps less history. Repeating a failure gives
# the whole report.
fuzz() {
    local target=$1 corpus=$build/corpus/$1 log=$build/$1.log took
    local TIMEFORMAT="%1U s of user and %1S s of system time"
    mkdir -p "$corpus"
    if took=$({ time FUZZ_TARGET=$target FUZZ_SEEDS=$corpus UBSAN_OPTIONS=print_stacktrace=1 \
        ASAN_OPTIONS=malloc_context_size=2:quarantine_size_mb=32 "$build/tests/fuzz/fuzz" \
        -max_total_time="$seconds" -max_len=4096 -timeout=60 \
        -entropic_scale_per_exec_time=1 -reload=0 -purge_allocator_interval=-1 \
        -artifact_prefix="$build/found/$target-" "$corpus" >"$log" 2>&1; } 2>&1); then
        echo "$target: $(tail -n 1 "$log"), with $took"
    else
        grep -v '^#[0-9]' "$log" | tail -n 60
        echo "$target failed. To repeat it: FUZZ_TARGET=$target $build/tests/fuzz/fuzz FILE"
        return 1
    fi
}

mkdir -p "$build/found"
export -f fuzz
export build seconds
# shellcheck disable=SC2016 # it is the inner shell's argument
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$jobs" bash -c 'fuzz "$0"' || exit 1
