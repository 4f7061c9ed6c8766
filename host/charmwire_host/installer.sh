#!/bin/sh
# Makes this host a charmwire machine: sh THIS_FILE TICKET_FILE CONTROLLER_ADDRESS...
# The agent and its own Python follow the line "exit", as a compressed tar archive.
set -eu

fail() {
    echo "ERROR $*" >&2
    exit 1
}

[ "$(uname -sm)" = "@PLATFORM@" ] ||
    fail "cannot install the agent: this host is $(uname -sm), and the controller's is @PLATFORM@; use a host like that"

if [ "$(id -u)" = 0 ]; then
    root=/var/lib/charmwire
elif sudo -n true 2>/dev/null; then
    exec sudo -n sh "$0" "$@"
else
    root=${XDG_DATA_HOME:-$HOME/.local/share}/charmwire-machines
fi

umask 022
mkdir -p "$root" || fail "cannot install the agent: cannot make $root"
draft=$(mktemp -d "$root/.new-XXXXXX") || fail "cannot install the agent: cannot write to $root"
trap 'grep -qsF "/${draft##*/}" /proc/self/mountinfo || rm -rf "$draft"; rmdir "$root" 2>/dev/null || true' EXIT
trap 'exit 1' HUP INT TERM
script_lines=$(sed -n '/^exit$/{=;q;}' "$0")
tail -n "+$((script_lines + 1))" "$0" | tar -xzf - -C "$draft" ||
    fail "cannot unpack the agent in $root; it needs tar, gzip and 200 MB"
"$draft/@RUNTIME@/bin/python" -I -m charmwire_agent.install install "$root" "$@"
