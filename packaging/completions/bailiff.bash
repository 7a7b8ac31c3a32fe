# shellcheck shell=bash
# Commands and flags come from the binary's own help. Where nothing is offered, bash completes file names.
_bailiff() {
    local word=${COMP_WORDS[COMP_CWORD]} choices=
    if ((COMP_CWORD == 1)); then
        choices=$("$1" --help | awk '/^  [a-z]+  / { print $1 }')
    elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
        choices=
    elif [[ $word == -* ]]; then
        choices="--help $("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk '/^  --/ { print $1 }')"
    elif ((COMP_CWORD == 2)); then
        choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^Usage: bailiff [a-z]* /| /p' | grep -oP '\| \K[a-z]+')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _bailiff bailiff
