#!/bin/sh
# git's credential helper in a sandbox. It offers the placeholder of the first credential that is bound to the
# host; each line of the table is a host pattern and a variable's name.
[ "$1" = get ] || exit 0
host=$(sed -n 's/^host=//p' | sed 's/:[0-9]*$//' | tr '[:upper:]' '[:lower:]')
while read -r pattern name; do
    # shellcheck disable=SC2254 # it is meant as a pattern
    case $host in $pattern)
        printf 'username=x-access-token\npassword=%s\n' "$(printenv "$name")"
        exit 0
        ;;
    esac
done </run/bailiff/credentials
