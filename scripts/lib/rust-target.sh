# shellcheck shell=bash disable=SC2154
# Finds or builds Rust's standard library for another target. Source common.sh and debian.sh first.

rust_version=$(rustc -V | cut -d' ' -f2)
rust_build=$(rustc -V | tr -dc 'a-z0-9. ' | cut -d' ' -f2,3 | tr ' ' -)
rust_sysroot=$(rustc --print sysroot)

# try_rustup KIND NAME
# rustup hangs when it cannot reach its server. So it gets a time limit, and after a failure it is
# not tried again for a day.
try_rustup() {
    local failed=$cache/rustup-failed-$rust_build
    command -v rustup >/dev/null || return 1
    [[ -z $(find "$failed" -mtime -1 2>/dev/null) ]] || return 1
    say "running: rustup $1 add $2"
    timeout "${CORETRAIL_RUSTUP_SECONDS:-30}" rustup "$1" add "$2" >&2 && return
    say "rustup could not install $2; to try rustup again today, remove $failed"
    mkdir -p "$cache"
    touch "$failed"
    return 1
}

# target_sysroot TARGET
# Prints the path of a sysroot that contains the standard library for TARGET.
target_sysroot() {
    local name=std-$rust_build-$1-r2
    # Prefer a library that was built here before. It gives the smallest agent, and an earlier
    # build needed it.
    if [[ ${CORETRAIL_STD:-} != source && ! -d $cache/$name ]]; then
        if [[ -d $rust_sysroot/lib/rustlib/$1 ]] || try_rustup target "$1"; then
            printf '%s\n' "$rust_sysroot"
            return
        fi
    fi
    cached "$name" fill_sysroot "$1"
}

# Prints the folder that contains the standard library's source for the installed compiler.
library_source() {
    local below=lib/rustlib/src/rust/library folder=$rust_sysroot
    if [[ ! -d $folder/$below ]] && ! try_rustup component rust-src; then
        folder=$(cached "rust-src-$rust_version" fill_rust_source)
    fi
    printf '%s\n' "$folder/$below"
}

fill_rust_source() {
    local conda
    conda=$(command -v micromamba mamba conda | sed -n 1p) || true
    [[ -n $conda ]] ||
        die "Rust's standard library for the target is missing, and rustup cannot fetch it; install the rust-src component, or put micromamba on PATH"
    say "fetching rust-src $rust_version from conda-forge into $cache"
    CONDA_PKGS_DIRS=$2/packages "$conda" create -y -q -p "$2/prefix" --override-channels -c conda-forge \
        --no-deps "rust-src=$rust_version"
    mv "$2/prefix/lib" "$1"
}

# fill_sysroot TARGET RESULT SCRATCH
# Creates the same files in RESULT that `rustup target add` would install.
fill_sysroot() {
    local target=$1 lib=$2/lib/rustlib/$1/lib scratch=$3 name
    say "building the standard library for $target into $cache"
    mkdir -p "$lib"
    case $target in
    aarch64-*-musl) add_musl arm64 aarch64-linux-gnu "$lib" "$scratch" ;;
    armv7-*-musl*) add_musl armhf arm-linux-gnueabihf "$lib" "$scratch" ;;
    x86_64-*-musl) add_musl amd64 x86_64-linux-gnu "$lib" "$scratch" ;;
    x86_64-*-windows-gnu)
        # rustc passes these objects to the linker, but only 32-bit x86 needs their contents.
        for name in rsbegin rsend; do
            x86_64-w64-mingw32-gcc -c -x c /dev/null -o "$lib/$name.o"
        done
        ;;
    esac
    add_std "$target" "$lib" "$scratch"
}

# add_musl DEBIAN_ARCH GNU_PREFIX LIB SCRATCH
# Adds Debian's musl and GCC's unwinder to the folder LIB.
add_musl() {
    local arch=$1 gnu=$2 lib=$3 scratch=$4 name
    install_packages "$root/scripts/packages/cross.txt"
    mkdir -p "$lib/self-contained"
    apt_open "$scratch/apt" "$arch" bookworm
    apt_unpack "$scratch/musl" musl-dev
    cp "$scratch"/musl/usr/lib/*-musl*/{*crt*.o,libc.a} "$lib/self-contained"
    # musl needs nothing from crtbegin and crtend, but rustc passes them to the linker.
    "$gnu-gcc" -c -x c /dev/null -o "$scratch/empty.o"
    for name in crtbegin crtbeginS crtend crtendS; do
        cp "$scratch/empty.o" "$lib/self-contained/$name.o"
    done
    # GCC's unwinder calls one function that only glibc has. A stub is enough, because the agent
    # never unwinds its stack.
    echo 'int _dl_find_object(void *address, void *result) { return -1; }' |
        "$gnu-gcc" -Os -c -x c - -o "$scratch/find-object.o"
    "$gnu-ar" -M <<SCRIPT
create $lib/self-contained/libunwind.a
addlib $("$gnu-gcc" -print-file-name=libgcc_eh.a)
addlib $("$gnu-gcc" -print-libgcc-file-name)
addmod $scratch/find-object.o
save
SCRIPT
}

# add_std TARGET LIB SCRATCH
# Builds the standard library from rust-src into LIB, optimized for size and without unwinding.
add_std() {
    local target=$1 lib=$2 scratch=$3 source flags=-Cembed-bitcode=yes
    source=$(library_source)
    # With link-time optimization, one crate that asks for unwind tables gets them for all the code.
    [[ $target == *-windows-* ]] || flags+=" -Cforce-unwind-tables=no"
    mkdir -p "$scratch/empty/src"
    : >"$scratch/empty/src/lib.rs"
    cat >"$scratch/empty/Cargo.toml" <<'TOML'
[package]
name = "empty"
edition = "2021"

[workspace]

[profile.release]
opt-level = "z"
panic = "abort"
TOML
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$source RUSTFLAGS=$flags \
        cargo build --quiet --release --manifest-path "$scratch/empty/Cargo.toml" --target "$target" \
        --target-dir "$scratch/target" -Zbuild-std=std,panic_abort -Zbuild-std-features=optimize_for_size
    find "$scratch/target/$target" -name 'lib*-*.r[lm]*' ! -name 'libempty*' -exec cp -t "$lib" {} +
}
