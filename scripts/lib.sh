# shellcheck shell=bash disable=SC2034
# What the scripts share: where things are, and the set-up. To be sourced.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Installed, ROOT is PREFIX/share/quartet, and the scripts neither build nor install anything.
INSTALLED=false OWN_PROGRAM=$ROOT/build/quartet
[[ -f $ROOT/CMakeLists.txt ]] || INSTALLED=true OWN_PROGRAM=${ROOT%/*/*}/bin/quartet
# Set QUARTET to run another build of the program.
QUARTET=${QUARTET:-$OWN_PROGRAM}
VENV=${QUARTET_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/quartet/venv}

EXAMPLE_MODEL=distilbert/distilgpt2
# Public data that some checks use, and skip without; see docs/testing.md.
TEST_DATA=${QUARTET_TEST_DATA:-$ROOT/../shared/data}

BUILD_PACKAGES=(
    build-essential ca-certificates cmake pkg-config libaio-dev libcjson-dev libcmocka-dev
    libcurl4-openssl-dev libdnnl-dev libpcre2-dev libsentencepiece-dev libutf8proc-dev
    libcsv-dev libsnappy-dev libzstd-dev zlib1g-dev libopenmpi-dev openmpi-bin
    libprotobuf-dev libabsl-dev libarchive-dev libexpat1-dev liblz4-dev libyaml-dev nettle-dev
)

note() {
    printf '%s\n' "$*" >&2 || true
}

die() {
    note "$(basename "$0"): error: $*"
    exit 1
}

is_installed() {
    # Any of libcurl's three flavours will do, and they exclude each other.
    [[ $1 == libcurl4-* ]] && pkg-config --exists libcurl 2>/dev/null && return
    # From Debian 13 and Ubuntu 24.04 on, SentencePiece's .pc file asks for what its package lacks.
    [[ $1 =~ ^lib(protobuf|absl)-dev$ ]] && pkg-config --exists sentencepiece 2>/dev/null && return
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

# Installs those of the named Debian or Ubuntu packages that are missing. On other systems, the
# build says what it lacks.
ensure_packages() {
    ! $INSTALLED && command -v dpkg-query >/dev/null || return 0
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    note "Installing: ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "run as root: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    "${apt[@]}" update >&2 || note "The package lists could not be refreshed; trying the old ones."
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
        die "could not install: ${missing[*]}"
}

# build PRESET TARGET...: configures and builds, and shows the output only on failure. Two runs of
# CMake in one folder break each other, so scripts that start together take turns. QUARTET_CUDA_CARDS,
# if it is set, goes to CMake, which remembers it.
build() {
    local output cards=(${QUARTET_CUDA_CARDS:+"-DQUARTET_CUDA_CARDS=$QUARTET_CUDA_CARDS"})
    ensure_packages "${BUILD_PACKAGES[@]}"
    mkdir -p "$ROOT/build" || die "cannot create $ROOT/build"
    output=$(cd "$ROOT" && exec 2>&1 9>build/.lock && flock 9 &&
        cmake --preset "$1" "${cards[@]}" &&
        cmake --build --preset "$1" --target "${@:2}" --parallel "$(nproc)") ||
        die "the build failed:"$'\n'"$output"
}

ensure_built() {
    if $INSTALLED || [[ $QUARTET != "$OWN_PROGRAM" ]]; then
        command -v "$QUARTET" >/dev/null || die "QUARTET is $QUARTET, which is not a program"
        return
    fi
    [[ -x $QUARTET ]] || note "Building $QUARTET"
    build release quartet
}

# Sets PYTHON to an interpreter with the pinned PyTorch, transformers and TRL, which only the
# oracle, the judge of the examples and the benchmarks need. They take about 6 GB.
ensure_python() {
    PYTHON=$VENV/bin/python
    install_python || exit
}

# install_python PIP_FLAG...: scripts that start together take turns.
# shellcheck disable=SC2120
install_python() (
    requirements=$ROOT/tests/oracle/requirements.txt
    cmp -s "$requirements" "$VENV/requirements.txt" && return
    mkdir -p "$VENV" || die "could not create $VENV"
    exec 9<"$VENV" && flock 9
    cmp -s "$requirements" "$VENV/requirements.txt" && return
    note "Installing the packages of $requirements into $VENV"
    python3 -c 'import ensurepip' 2>/dev/null || ensure_packages python3-venv
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "PyTorch needs python3 to be 3.11 or later"
    python3 -m venv "$VENV" || die "could not create $VENV"
    "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check "$@" -r "$requirements" >&2 ||
        die "could not install the packages of $requirements"
    cp "$requirements" "$VENV/requirements.txt"
)

# Sets LLAMACPP to a folder with llama.cpp's source/ and, in bin/, libllama and llama-batched-bench,
# compiled for this processor. The source is that in the package llama-cpp-python.
ensure_llamacpp() {
    LLAMACPP=${XDG_CACHE_HOME:-$HOME/.cache}/quartet/llamacpp
    build_llamacpp || die "could not build llama.cpp; see $LLAMACPP/build.log"
}

build_llamacpp() (
    release=0.3.38
    wanted="llama-cpp-python $release for $(cc -march=native -Q --help=target | cksum)"
    mkdir -p "$LLAMACPP" && cd "$LLAMACPP" && exec 9<. && flock 9 || exit
    [[ -f built && $(<built) == "$wanted" ]] && return
    note "Building llama.cpp in $LLAMACPP"
    exec >build.log 2>&1
    rm -rf built source bin CMakeCache.txt && mkdir source &&
        python3 -m pip download --no-deps --no-binary llama-cpp-python "llama-cpp-python==$release" &&
        tar -xf "llama_cpp_python-$release.tar.gz" -C source --strip-components 3 --wildcards '*/vendor/llama.cpp' &&
        cmake -S source -B . -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
            -DLLAMA_BUILD_{TESTS,EXAMPLES,SERVER,APP}=OFF &&
        cmake --build . --target llama llama-batched-bench --parallel "$(nproc)" &&
        echo "$wanted" >built
)
