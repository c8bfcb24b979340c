# shellcheck shell=bash
# Times commands for the benchmarks. Source common.sh first.

# Prints the least CPU time, in seconds, of three runs of a command. It writes the files `output`
# and `errors` in the current folder.
cpu_time() {
    local TIMEFORMAT='%3U %3S'
    for _ in 1 2 3; do
        { time "$@" >output 2>errors; } 2>&1 || die "$* failed: $(cat errors)"
    done | awk '{ print $1 + $2 }' | sort -n | sed -n 1p
}
