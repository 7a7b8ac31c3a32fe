fuzz() {
    local target=$1 corpus=$build/corpus/$1 log=$build/$1.log took
    local TIMEFORMAT="%1U s of user and %1S s of system time"
    mkdir -p "$corpus"
    if took=$({ time FUZZ_TARGET=$target FUZZ_SEEDS=$corpus UBSAN_OPTIONS=print_stacktrace=1 \
        "$build/tests/fuzz/fuzz" -max_total_time="$seconds" -max_len=4096 -timeout=60 \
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
