# shellcheck shell=bash
# What every script needs: the paths of the checkout and the cache, messages, and Debian packages.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${CORETRAIL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/coretrail}
target_dir=${CARGO_TARGET_DIR:-$root/target}
[[ $target_dir == /* ]] || target_dir=$PWD/$target_dir
# depmod and modprobe are in these folders, which are not in an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/sbin
# The old bash of macOS lacks this option, and must still get as far as require_debian's advice.
shopt -s inherit_errexit 2>/dev/null || true

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
    say "$@"
    exit 1
}

# cached NAME COMMAND...
# Prints the path of the cache folder NAME. If the folder does not exist yet, this first runs
# `COMMAND... FOLDER SCRATCH` to fill it. Several checkouts share the cache, so the folder gets its
# name only when it is complete.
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

# package_names LIST...
# Prints the Debian packages that the files LIST name, one on each line.
package_names() { sed -e 's/#.*//' -e '/^[[:space:]]*$/d' "$@" | sort -u; }

# Prints the code name of this system's Debian release, or nothing if the scripts do not support it.
debian_release() {
    case ${CORETRAIL_DEBIAN_RELEASE:-$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release 2>/dev/null)} in
    bookworm) echo bookworm ;;
    trixie) echo trixie ;;
    esac
}

# Stops the script unless this is Debian 12 or 13, and says what to install instead.
require_debian() {
    [[ -z $(debian_release) ]] || return 0
    say "this script needs Debian 12 or 13, because it gets its tools and the virtual board with apt"
    cat >&2 <<TEXT

To run it, install Rust 1.88 or later in a Debian container or virtual machine. On a system that is
derived from Debian, you can try CORETRAIL_DEBIAN_RELEASE=bookworm or trixie instead.

To work without the board, install Rust 1.88 or later and a C and C++ compiler, and then run:

    cargo run --release -- analyze examples/board.trail --by cluster
    cargo test --workspace

A test is skipped if it needs the board or a tool that is missing. The tests use these tools, which
may have other names on your system:

$(package_names "$root"/scripts/packages/*.txt | xargs | fold -s -w 96 | sed 's/^/    /')
TEXT
    exit 1
}

# install_packages LIST...
# Installs the Debian packages that the files LIST name, unless they are installed already.
install_packages() {
    local package missing=() sudo=()
    if ! command -v dpkg-query >/dev/null; then
        die "this step needs Debian's apt, to install: $(package_names "$@" | xargs)"
    fi
    while read -r package; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done < <(package_names "$@")
    ((${#missing[@]})) || return 0

    local remedy="as root, run: apt-get install ${missing[*]}"
    say "installing with apt: ${missing[*]}"
    if ((EUID)); then
        command -v sudo >/dev/null || die "sudo is not installed; $remedy"
        sudo=(sudo)
    fi
    # One unreachable third-party source must not stop the installation.
    "${sudo[@]}" apt-get -qq update >&2 || say "some package lists could not be updated"
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=600 \
        --no-install-recommends install "${missing[@]}" >/dev/null </dev/null ||
        die "the installation failed; $remedy"
}

# Stops the script unless Rust is installed and new enough. Debian's own rustc is too old.
require_rust() {
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
    command -v cargo >/dev/null || die "cargo is not installed; install Rust $needed or later with rustup"
    found=$(rustc -V | cut -d' ' -f2)
    printf '%s\n' "$needed" "$found" | sort -V -C ||
        die "Rust $found is too old; install Rust $needed or later with rustup"
}
