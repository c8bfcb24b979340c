# shellcheck shell=bash disable=SC2154
# The virtual board's third-party parts: QEMU, the guest's programs and its kernels. Each fill_*
# function fills one cache folder. When you change what goes into a folder, raise the number at the
# end of its name, so that existing caches are filled again.
# Source common.sh and debian.sh first.

qemu_folder() { cached qemu-10-r1 fill_qemu; }
guest_folder() { cached "guest-$(debian_release)-r1" fill_guest; }
kernel_folder() { cached "kernel-$1-r2" fill_kernel "$1"; }
qemu_patch=$root/tests/board/qemu/trace-extensions.patch
patched_qemu_folder() { cached "qemu-10-$(debian_release)-$(cksum <"$qemu_patch" | cut -d' ' -f1)" fill_patched_qemu; }

# The model is a plugin that reads registers, which needs QEMU 9 or later. Debian 12 has only 7.2.
# The backport of QEMU 10 comes with its own libraries here, so it runs on Debian 13 too.
fill_qemu() {
    local result=$1 tree=$2/tree
    say "fetching QEMU 10 from bookworm-backports into $cache"
    apt_open "$2/apt" "$(dpkg --print-architecture)" bookworm bookworm-backports
    apt_unpack_with_dependencies "$tree" bookworm-backports qemu-system-arm
    mkdir "$result/lib"
    cp "$tree/usr/bin/qemu-system-aarch64" "$result"
    copy_libraries "$result/qemu-system-aarch64" "$tree" "$result/lib"
    # The model is linked against this machine's C library, so QEMU must use that one too.
    rm -f "$result"/lib/{ld-linux*,libc.so*,libm.so*,libresolv.so*,libgcc_s.so*,libstdc++.so*}
}

# Builds only the one machine that the board uses. Guest code is translated while QEMU runs, so more
# optimization would make the build much slower and the board hardly faster.
fill_patched_qemu() {
    local result=$1 source=$2/source tools=$2/tools
    say "building QEMU 10 with ETE, TRBE and SPE into $cache; this takes some minutes, once"
    apt_open "$2/apt" "$(dpkg --print-architecture)" bookworm-backports
    apt_unpack "$tools" meson
    apt_unpack_source "$source" bookworm-backports qemu
    patch -s -d "$source" -p1 <"$qemu_patch"
    cd "$source" || return
    export PATH=$tools/usr/bin:$PATH PYTHONPATH=$tools/usr/lib/python3/dist-packages
    {
        ./configure --python=/usr/bin/python3 --target-list=aarch64-softmmu --with-devices-aarch64=board \
            --without-default-{features,devices} --enable-{tcg,plugins,slirp,fdt=system} \
            --disable-{download,debug-info,werror,docs,containers,install-blobs} -Doptimization=1 &&
            ninja -C build -j "$(nproc)" qemu-system-aarch64
    } >"$2/log" 2>&1 || die "QEMU did not build: $(tail -n 30 "$2/log")"
    cp build/qemu-system-aarch64 "$result"
}

# The guest comes from the same Debian release as this machine. A program from this machine's cross
# compiler needs C and C++ libraries that are at least as new as the compiler's own.
fill_guest() {
    local result=$1 tree=$2/tree files=$2/files suites=("$(debian_release)") program
    # Debian 12 has adbd only as a backport.
    [[ ${suites[0]} == bookworm ]] && suites+=(bookworm-backports)
    say "fetching the guest's busybox, adbd, perf and C libraries into $cache"
    apt_open "$2/apt" arm64 "${suites[@]}"
    apt_unpack_with_dependencies "$tree" "${suites[-1]}" busybox-static adbd linux-perf libstdc++6
    mkdir -p "$files"/{bin,lib}
    for program in busybox adbd perf; do
        cp "$(find "$tree" -name "$program" -type f -perm -100 -print -quit)" "$files/bin"
        copy_libraries "$files/bin/$program" "$tree" "$files/lib"
    done
    archive "$files" >"$result/programs.cpio"
}

# fill_kernel VERSION RESULT SCRATCH
fill_kernel() {
    local version=$1 result=$2 scratch=$3 tree=$3/tree files=$3/files suite package release module
    case $version in
    6.12) suite=bookworm-backports ;;
    6.1) suite=bookworm ;;
    5.10) suite=bullseye ;;
    newest) suite=trixie-backports ;;
    *) die "the board has no kernel $version; choose 6.12, 6.1, 5.10 or newest" ;;
    esac
    say "fetching Debian's arm64 Linux $version into $cache"
    apt_open "$scratch/apt" arm64 "$suite"
    package=$(apt_dependency linux-image-arm64 "linux-image-${version/newest/[0-9]}")
    [[ -n $package ]] || die "$suite no longer offers Linux $version"
    release=${package#linux-image-}
    # Recent kernels come in several packages.
    if [[ $version == newest ]]; then
        apt_unpack "$tree" linux-{base,binary,modules}-"$release"
        cp "$tree/usr/lib/modules/$release/vmlinuz" "$result/Image"
    else
        apt_unpack "$tree" "$package"
        cp "$tree/boot/vmlinuz-$release" "$result/Image"
    fi
    [[ -e $tree/lib ]] || ln -s usr/lib "$tree/lib"
    if [[ $version == 6.1 ]]; then
        build_tmc_driver "$release" "$tree" "$scratch"
    fi

    depmod -b "$tree" "$release"
    mkdir -p "$files/modules"
    for module in virtio_mmio virtio_net coresight-funnel coresight-tmc coresight-etm4x; do
        # Debian's 5.10 has no CoreSight drivers. The tests use it as a device that cannot trace.
        modprobe -d "$tree" -S "$release" --show-depends "$module" 2>/dev/null || [[ $version == 5.10 ]]
    done >"$scratch/modules"
    # These do nothing unless the device tree has their hardware, which needs a recent kernel.
    if [[ $version == 6.12 || $version == newest ]]; then
        modprobe -d "$tree" -S "$release" --show-depends -a coresight-trbe arm_spe_pmu >>"$scratch/modules"
    fi
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' "$scratch/modules" | while read -r module; do
        xz -dcf "$module" >"$files/modules/$(basename "$module" .xz)"
        basename "$module" .xz >>"$files/modules/order"
    done
    archive "$files" >"$result/modules.cpio"
}

# build_tmc_driver RELEASE TREE SCRATCH
# Debian's Linux 6.1 lacks the driver for ETF and ETR sinks, so this builds it from Debian's source.
build_tmc_driver() {
    local release=$1 tree=$2 build=$3/build drivers=drivers/hwtracing/coresight headers source
    say "building coresight-tmc for $release"
    apt_unpack "$build" "linux-headers-$release" "linux-headers-${release%-arm64}-common" linux-source-6.1
    apt_open "$3/apt-host" "$(dpkg --print-architecture)" bookworm
    apt_unpack "$build" linux-kbuild-6.1
    tar -x -f "$build/usr/src/linux-source-6.1.tar.xz" -C "$build" "linux-source-6.1/$drivers"
    headers=$build/usr/src/linux-headers-$release
    source=$build/linux-source-6.1/$drivers
    sed -i "s, /usr/src/, $build/usr/src/," "$headers/Makefile"
    printf '%s\n' 'obj-m := coresight-tmc.o' \
        'coresight-tmc-y := coresight-tmc-core.o coresight-tmc-etf.o coresight-tmc-etr.o' >"$source/Makefile"
    # The headers ask for GCC 12 by name, but Debian 13's cross compiler is GCC 14.
    make -s -j2 -C "$headers" M="$source" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- \
        CC=aarch64-linux-gnu-gcc CONFIG_DEBUG_INFO_BTF_MODULES= modules
    aarch64-linux-gnu-strip --strip-debug -o "$tree/lib/modules/$release/kernel/$drivers/coresight-tmc.ko" \
        "$source/coresight-tmc.ko"
}

# Prints a folder as an initramfs archive.
archive() { (cd "$1" && find . -mindepth 1 | cpio -o -H newc -R 0:0 --quiet); }
