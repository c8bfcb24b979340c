# shellcheck shell=bash
# What every script needs: the checkout, the cache, messages and Debian packages.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${CORETRAIL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/coretrail}
target_dir=${CARGO_TARGET_DIR:-$root/target}
[[ $target_dir == /* ]] || target_dir=$PWD/$target_dir
# depmod and modprobe live here, off an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin
shopt -s inherit_errexit

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
    say "$@"
    exit 1
}

# cached NAME COMMAND...
# Prints the path of the cache folder NAME. If it is absent, `COMMAND... FOLDER SCRATCH` fills it
# first. Checkouts share the cache, so a folder appears whole or not at all.
cached() {
    local entry=$cache/$1
    shift
    if [[ ! -d $entry ]]; then
        mkdir -p "$cache"
        (
            flock 9
            [[ -d $entry ]] && exit
            rm -rf "$entry.part"
            mkdir -p "$entry.part/result" "$entry.part/scratch"
            "$@" "$entry.part/result" "$entry.part/scratch" >&2 9>&-
            mv "$entry.part/result" "$entry"
            rm -rf "$entry.part"
        ) 9>"$entry.lock"
    fi
    printf '%s\n' "$entry"
}

# install_packages LIST...
# Installs what is missing of the Debian packages in the files LIST, one name a line.
install_packages() {
    local package missing=() sudo=()
    if ! command -v dpkg-query >/dev/null; then
        die "this script needs Debian or a derivative, for apt; on another system, run it in a Debian 12 container"
    fi
    while read -r package; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done < <(sed -e 's/#.*//' -e '/^[[:space:]]*$/d' "$@" | sort -u)
    ((${#missing[@]})) || return 0

    say "installing with apt: ${missing[*]}"
    if ((EUID)); then
        command -v sudo >/dev/null || die "sudo is missing; as root, run: apt-get install ${missing[*]}"
        sudo=(sudo)
    fi
    # One unreachable third-party source must not stop the installation.
    "${sudo[@]}" apt-get -qq update >&2 || say "some package lists could not be updated"
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=600 \
        --no-install-recommends install "${missing[@]}" >/dev/null </dev/null
}

require_rust() {
    command -v cargo >/dev/null || die "cargo is missing; install Rust 1.88 or later with rustup"
}
