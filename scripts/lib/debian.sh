# shellcheck shell=bash disable=SC2154
# Downloads and unpacks Debian packages of any suite and architecture. Nothing is installed, and the
# system's own apt state does not change. Source common.sh first.

debian_mirror() {
    local mirror=${CORETRAIL_DEBIAN_MIRROR:-}
    if [[ -z $mirror ]]; then
        mirror=$(apt-get update --print-uris 2>/dev/null |
            sed -n -E "s,^'(.*(/debian|/debian\.list))/dists/[^/]*/InRelease'.*,\1,p" | sed -n 1p)
    fi
    [[ -n $mirror ]] || die "apt's sources do not include a Debian mirror; set CORETRAIL_DEBIAN_MIRROR to the address of one"
    printf '%s\n' "$mirror"
}

# apt_open STATE ARCH SUITE...
# Makes a private apt state in the folder STATE, which the functions below then use.
apt_open() {
    local state=$1 arch=$2 mirror suite
    shift 2
    mirror=$(debian_mirror)
    mkdir -p "$state"/{lists/partial,archives/partial,none}
    : >"$state/status"
    for suite; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >"$state/sources.list"
    apt_state=$state
    apt_options=(
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state" -o "Dir::Cache::archives=$state/archives"
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
        -o "Dir::Etc::PreferencesParts=$state/none"
        -o "APT::Architecture=$arch" -o "APT::Architectures=$arch"
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3
        -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false
    )
    apt-get "${apt_options[@]}" -qq --error-on=any update
}

# apt_unpack FOLDER PACKAGE...
# Unpacks the packages into FOLDER, without their dependencies.
apt_unpack() {
    local folder=$1
    shift
    (cd "$apt_state/archives" && apt-get "${apt_options[@]}" -qq download "$@")
    unpack_archives "$folder"
}

# apt_unpack_with_dependencies FOLDER SUITE PACKAGE...
# Unpacks the packages and their dependencies into FOLDER. It prefers the versions in SUITE.
apt_unpack_with_dependencies() {
    local folder=$1 suite=$2
    shift 2
    apt-get "${apt_options[@]}" -qq -y --download-only --no-install-recommends -t "$suite" install "$@"
    unpack_archives "$folder"
}

# apt_unpack_source FOLDER SUITE PACKAGE
# Unpacks the upstream source of PACKAGE into FOLDER, without Debian's patches.
apt_unpack_source() {
    sed -i -n 'p; s/^deb /deb-src /p' "$apt_state/sources.list"
    apt-get "${apt_options[@]}" -qq --error-on=any update
    mkdir -p "$1"
    (cd "$apt_state/archives" && apt-get "${apt_options[@]}" -qq source --download-only --tar-only "$3/$2")
    tar -x -f "$apt_state/archives/$3"_*.orig.tar.* -C "$1" --strip-components=1 --no-same-owner
}

# apt_dependency PACKAGE PREFIX
# Prints the first dependency of PACKAGE whose name starts with PREFIX.
apt_dependency() {
    apt-cache "${apt_options[@]}" depends "$1" | sed -n "s/^ *Depends: \($2.*\)/\1/p" | sed -n 1p
}

unpack_archives() {
    local archive
    mkdir -p "$1"
    for archive in "$apt_state"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" |
            tar -x -C "$1" --keep-directory-symlink --exclude=./usr/share/{doc,man,locale}
        rm "$archive"
    done
}

# copy_libraries PROGRAM TREE FOLDER
# Copies the shared libraries that PROGRAM needs, directly or not, from TREE into FOLDER.
copy_libraries() {
    local name path
    for name in $(readelf -d "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
        [[ -e $3/$name ]] && continue
        path=$(find "$2" -name "$name" -path '*-linux-gnu/*' -print -quit)
        [[ -n $path ]] || die "$1 needs $name, which is not in the downloaded packages"
        cp -L "$path" "$3/$name"
        copy_libraries "$3/$name" "$2" "$3"
    done
}
