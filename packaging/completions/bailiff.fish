# Commands and flags come from the binary's own help.
function __bailiff_choices
    set -l words (commandline -opc)
    if test (count $words) -eq 1
        $words[1] --help | string replace -rf '^  ([a-z]+)  +' '$1\t'
    else if string match -q -- '-*' (commandline -ct)
        $words[1] $words[2] --help 2>/dev/null | string replace -rf '^  (--[a-z-]+)( [^ a-z]+ )? *' '$1\t'
    else if test (count $words) -eq 2
        $words[1] $words[2] --help 2>/dev/null | string replace -rf '^Usage: bailiff [a-z]+ ' '| ' |
            string match -ra '(?<=\| )[a-z]+'
    end
end

complete -c bailiff -n 'test (count (commandline -opc)) -eq 1' -f
complete -c bailiff -a '(__bailiff_choices)'
