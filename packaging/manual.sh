#!/bin/bash
# Prints bailiff(1), made from the binary's own help so that the two cannot differ. Usage: manual.sh BINARY
set -euo pipefail
bailiff=$1

escape() { sed -e 's/\\/\\e/g; s/-/\\-/g; s/'\''/\\(aq/g; s/`/\\(ga/g; s/^\./\\\&./'; }

# Turns one command's help into paragraphs, a list of flags and an example.
format_help() {
    escape | awk '
        /^Flags:/ { part = "flags"; next }
        /^Example:/ { part = "example"; print ".PP\nExample:"; next }
        /^$/ { if (!part) print ".PP"; next }
        /^Usage: / { print "\\fB" substr($0, 8) "\\fP"; next }
        part == "flags" && match($0, /^  \\-[^ ]+( [^ a-z]+ )?/) {
            print ".TP\n\\fB" substr($0, 3, RLENGTH - 2) "\\fP"
            $0 = substr($0, RLENGTH + 1)
        }
        part == "flags" { sub(/^ +/, "") }
        /^ / { print ".EX\n" $0 "\n.EE"; next }
        { print }'
}

cat <<END
.TH BAILIFF 1 "" "$("$bailiff" --version)" "User Commands"
.SH NAME
bailiff \\- egress proxy with data\\-loss prevention for AI agents
.SH SYNOPSIS
.B bailiff
.I COMMAND
.RI [ flags ]
.SH DESCRIPTION
Bailiff lets each task reach only the hosts that its policy lists, stops secrets on their way out, and writes
every decision to an audit log.
.SH COMMANDS
END
for command in $("$bailiff" --help | awk '/^  [a-z]+  / { print $1 }'); do
    echo ".SS $command"
    "$bailiff" "$command" --help | format_help
done
cat <<'END'
.SH EXIT STATUS
0 for done or allowed, 1 for denied or found, 2 for wrong usage or a bad file.
.B run
exits as its command does, with 124 on a time\-out and 125 if the sandbox failed.
.SH FILES
.TP
.I /etc/bailiff/bailiff.yaml
The service's flags.
.TP
.I /etc/bailiff/policies/
Its policies, one task in each file.
.TP
.I /var/lib/bailiff/ca.pem
The certificate that its clients must trust.
.TP
.I /var/log/bailiff/audit.log
Its audit log.
.TP
.I /usr/share/doc/bailiff/
The full manual.
END
