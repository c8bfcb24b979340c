# shellcheck shell=bash disable=SC2154
# Puts programs from Debian's arm64 packages on the board, for the benchmarks.
# Source common.sh and debian.sh first.

remote=/data/local/tmp/bench-program

# fetch_program PACKAGE NAME RESULT SCRATCH: the program, and the libraries that the board lacks.
fetch_program() {
    local package=$1 name=$2 result=$3 tree=$4/tree
    apt_open "$4/apt" arm64 bookworm
    apt_unpack_with_dependencies "$tree" bookworm "$package"
    cp "$(find "$tree" -name "$name" -type f -perm -100 -print -quit)" "$result/"
    copy_libraries "$result/$name" "$tree" "$result"
    rm -f "$result"/{libc.so.*,libm.so.*,ld-linux*}
}

# push_program PACKAGE NAME INPUT
push_program() {
    local folder
    folder=$(cached "guest-$2-r1" fetch_program "$1" "$2")
    adb shell mkdir -p $remote
    adb push "$folder/$2" "$3" $remote/ >/dev/null 2>&1
    adb push "$folder"/lib* /lib/ >/dev/null 2>&1
}
