#!/bin/sh
# Installs the Debian or Ubuntu packages that the given tiers (build, test, fuzz, lint) need and this system lacks.
# It looks for what a package provides, so on another system it passes once the equivalents are there.
set -eu

missing=
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}
program() { command -v "$1"; }
library() { pkg-config --exists "$1"; }
header() { echo "#include <$1>" | cc -E -; }
mpi_header() { echo "#include <mpi.h>" | mpicc -E -x c /dev/stdin; }
fuzzer_runtime() { echo 'int LLVMFuzzerTestOneInput() { return 0; }' | clang -fsanitize=fuzzer -x c -o /dev/null -; }
python_module() { PATH="/usr/bin:$PATH" python3 -c "import $1"; }

for tier in "$@"; do
    case $tier in
    build)
        need build-essential program cc
        need cmake program cmake
        need pkg-config program pkg-config
        need libpcre2-dev library libpcre2-8
        need libutf8proc-dev library libutf8proc
        need libjansson-dev library jansson
        need libxxhash-dev library libxxhash
        need libmicrohttpd-dev library libmicrohttpd
        need zlib1g-dev library zlib
        need libedit-dev library libedit
        need libhwloc-dev library hwloc
        need libopenmpi-dev mpi_header
        need libcurl4-openssl-dev library libcurl
        need libssl-dev library libcrypto
        need libjpeg-dev library libjpeg
        need libpng-dev library libpng
        need libwebp-dev library libwebp
        need libexif-dev library libexif
        need libgif-dev header gif_lib.h
        ;;
    test)
        need libcmocka-dev library cmocka
        need python3-numpy python_module numpy
        need python3-pytest python_module pytest
        need python3-pil python_module PIL
        need openmpi-bin program mpirun
        need iproute2 program ip
        need ffmpeg program ffmpeg
        need libsimde-dev header simde/simde-common.h
        need dpkg-dev program dpkg-shlibdeps
        need file program file
        need openssl program openssl
        need util-linux program setpriv
        need groff-base program groff
        if [ "$(uname -m)" = x86_64 ]; then
            need gcc-aarch64-linux-gnu program aarch64-linux-gnu-gcc
            need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
            need qemu-user program qemu-aarch64
        fi
        need nodejs program node
        need npm program npm
        need chromium program chromium
        ;;
    fuzz)
        need clang program clang
        need libclang-rt-dev fuzzer_runtime
        ;;
    lint)
        need clang-format program clang-format
        need clang-tidy program clang-tidy
        need mypy python_module mypy
        need shellcheck program shellcheck
        ;;
    *)
        echo "unknown tier: $tier" >&2
        exit 2
        ;;
    esac
done
[ -n "$missing" ] || exit 0

if ! program apt-get >/dev/null; then
    echo "Please install your system's equivalents of these Debian packages:$missing" >&2
    exit 1
fi
echo "Installing the missing packages:$missing"
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
# One broken source in the user's list should not stop the packages from the others.
as_root apt-get update -qq || true
# shellcheck disable=SC2086 # a list of words
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
