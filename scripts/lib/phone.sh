# shellcheck shell=bash disable=SC2154
# Builds what `scripts/board --android` adds to the guest. Source common.sh, debian.sh and
# board-parts.sh first.

phone_programs_folder() { cached phone-r1 fill_phone_programs; }

fill_phone_programs() {
    local result=$1 tree=$2/tree files=$2/files art=$2/files/apex/com.android.art/lib64 name
    say "fetching mksh, toybox and libart into $cache"
    apt_open "$2/apt" arm64 bookworm
    apt_unpack_with_dependencies "$tree" bookworm mksh toybox liblz4-1 \
        android-lib{art,backtrace,nativebridge,nativeloader,ziparchive}
    mkdir -p "$files"/{system/bin,lib} "$art"
    for name in mksh toybox; do
        cp "$(find "$tree" -name $name -type f -perm -100 -print -quit)" "$files/system/bin"
        copy_libraries "$files/system/bin/$name" "$tree" "$files/lib"
    done
    # Debian's libart does not name the libraries that it needs, so the zygote preloads these. They
    # stay out of /lib, because adbd needs newer versions of some.
    for name in 7z.so lib{backtrace,nativebridge,nativeloader,sigchain,ziparchive}.so.0 lib{lz4,z}.so.1; do
        cp -L "$(find "$tree" -name "$name" -print -quit)" "$art/$name"
        copy_libraries "$art/$name" "$tree" "$art"
    done
    rm -f "$art"/{ld-linux*,libc.so*,libm.so*,libgcc_s.so*,libstdc++.so*}
    cp -L "$tree/usr/lib/aarch64-linux-gnu/android/libart.so.0" "$art/libart.so"
    archive "$files" >"$result/programs.cpio"
}

# build_phone FOLDER
# Writes FOLDER/phone.cpio. FOLDER/app/build gets the unstripped library, where Gradle would put it.
build_phone() (
    local source=$root/tests/board/phone/source jit=0x7000000000 tools=aarch64-linux-gnu method
    local unstripped=app/build/intermediates/merged_native_libs/debug/out/lib/arm64-v8a
    rm -rf "$1"
    mkdir -p "$1"/{apk/{assets,lib/arm64-v8a},"$unstripped",files/{system/{bin,xbin},data/app,lib}}
    cd "$1" || return
    cp -r "$root"/tests/board/phone/files/* files
    $tools-gcc -O2 "$source/as-user.c" -o files/system/xbin/as-user
    # The real interpreter cannot run without a boot image. The stand-in has the name of ART's debug build.
    $tools-gcc -shared -Wl,--build-id "$source/interpreter.S" -o files/lib/libartd.so
    $tools-gcc -O2 -DJIT_ADDRESS=$jit "$source/zygote.c" -Lfiles/lib -lartd -o files/system/bin/zygote64

    $tools-gcc -O1 -g -shared -nostdlib -Wl,--build-id,-e,native_method "$source/game.c" -o $unstripped/libgame.so
    $tools-strip $unstripped/libgame.so -o apk/lib/arm64-v8a/libgame.so
    # Gradle keeps stripped copies too, which have the same name and build ID.
    mkdir -p app/build/intermediates/library_jni/debug
    cp -r apk/lib app/build/intermediates/library_jni/debug/jni
    for method in move paint; do
        $tools-gcc -nostdlib -static -DMETHOD=com.example.Shop.$method -Wl,--build-id=none,-n,-Ttext=$jit,-e,$jit \
            "$source/compiled.S" -o compiled
        $tools-objcopy --only-keep-debug compiled apk/assets/$method.elf
    done
    $tools-objcopy -O binary -j .text compiled apk/assets/compiled.bin
    smali assemble "$source/Shop.smali" -o apk/classes.dex
    (cd apk && zip -q -0 -r ../unaligned.apk .)
    zipalign -p 4 unaligned.apk files/data/app/base.apk
    chmod -R a+rX files
    archive files >phone.cpio
)
