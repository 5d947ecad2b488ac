#!/usr/bin/env bash
# bundle.sh BUILD FOLDER: packs a finished build for a machine that has no compiler, no CUDA toolkit
# and none of the project's libraries. NVIDIA's libraries are too large to travel. It leaves in FOLDER:
#   program.tar.xz    bin/: the program and its modules, stripped
#   libraries.tar.xz  lib/: the shared libraries that the program loads
#   mpi.tar.xz        mpi/: Open MPI, if this machine has version 4, for ranks on one machine
#   origins.txt       what of this machine the other need not have, which a rehearsal hides
#   commit.txt        for a tree that travels without its history
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../lib.sh"

LIMIT_MIB=64
export XZ_OPT=-1 # gzip does not see what the kernels for different cards have in common
# The other machine's C and C++ libraries serve, since its driver and NVIDIA's libraries use them.
SYSTEM='/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so[.0-9]*$'
# Open MPI's plug-ins for one machine. The others need ssh, a scheduler or a network's libraries.
MPI_PLUGINS=(
    'allocator_*' bml_r2 btl_{self,vader} coll_{basic,libnbc,self,tuned} 'errmgr_*' ess_{hnp,pmi}
    filem_raw grpcomm_direct iof_hnp odls_default oob_tcp osc_sm plm_isolated pmix_ext3x pml_ob1
    reachable_weighted regx_fwd rmaps_round_robin rml_oob 'routed_*' rtc_hwloc schizo_{ompi,orte}
    'shmem_*' state_{app,hnp}
)

build=$1 bundle=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The shared libraries that the files load, directly or not.
dependencies() {
    ldd "$@" | awk -v skip="${SYSTEM//\\/\\\\}" '$3 ~ /^\// && $3 !~ skip { print $3 }' | sort -u
}

# pack_program ARCHIVE
pack_program() {
    local file
    mkdir "$scratch/bin"
    for file in "$build"/{quartet,libquartet_*.so}; do
        [[ ! -f $file ]] || strip -o "$scratch/bin/${file##*/}" "$file"
    done
    tar -C "$scratch" -cJf "$1" bin
}

# pack_libraries ARCHIVE. Python may need what the program loads indirectly, so that is not hidden.
pack_libraries() {
    mkdir "$scratch/lib"
    dependencies "$build/quartet" | xargs cp -L -t "$scratch/lib"
    tar -C "$scratch" -cJf "$1" lib
    dependencies "$build/quartet" |
        grep -Ff <(objdump -p "$build/quartet" | awk '$1 == "NEEDED" { print $2 }') |
        xargs readlink -f >>"$scratch/origins"
}

mpi_path() {
    ompi_info --parsable --path "$1" | sed -n "s/^path:$1://p"
}

# pack_mpi ARCHIVE
pack_mpi() {
    local mpi=$scratch/mpi launcher library plugins name pmix programs libraries
    launcher=$(mpi_path bindir)/orterun library=$(mpi_path libdir)/libmpi.so
    plugins=$(mpi_path pkglibdir)
    mkdir -p "$mpi"/{bin,etc,lib/{openmpi,pmix},libexec,share}
    cp "$ROOT/scripts/gpu_check/mpirun.sh" "$mpi/bin/mpirun"
    cp "$launcher" "$mpi/libexec/mpirun"
    cp -rL "$(mpi_path pkgdatadir)" "$mpi/share/openmpi" # the texts of its errors
    name=$(objdump -p "$library" | awk '$1 == "SONAME" { print $2 }')
    cp -L "$library" "$mpi/lib/$name"
    for name in "${MPI_PLUGINS[@]}"; do
        # shellcheck disable=SC2086 # some are patterns
        cp "$plugins"/mca_$name.so "$mpi/lib/openmpi"
    done
    pmix=$(dependencies "$plugins/mca_pmix_ext3x.so" | grep /libpmix | xargs readlink -f)
    cp "${pmix%/*}"/pmix/*.so "$mpi/lib/pmix"
    cp -rL "${pmix%/*}/../share/pmix" "$mpi/share"

    programs=("$launcher" "$library" "$mpi"/lib/{openmpi,pmix}/*.so)
    mapfile -t libraries < <(dependencies "${programs[@]}")
    cp -Lu "${libraries[@]}" "$mpi/lib"
    tar -C "$scratch" -cJf "$1" mpi
    {
        readlink -f "${libraries[@]}" "$library" "$launcher"
        find "$plugins" "$(mpi_path pkgdatadir)" "${pmix%/lib/*}" -type f
    } >>"$scratch/origins"
}

# The tree as it travels: what git does not ignore, or without git all but the build.
tree_bytes() {
    cd "$ROOT"
    if [[ -e .git ]]; then
        git ls-files -z --cached --others --exclude-standard
    else
        find . \( -path ./build -o -path ./output -o -samefile "$bundle" \) -prune -o -type f -print0
    fi | { du -cb --files0-from=- 2>/dev/null || true; } | awk 'END { print $1 }'
}

[[ -x $build/quartet ]] || die "there is no program in $build"
[[ -f $build/libquartet_cuda.so ]] || note "There is no CUDA module in $build; this serves only a rehearsal."
mkdir -p "$bundle"
rm -f "$bundle"/{program,libraries,mpi}.tar.xz
pack_program "$bundle/program.tar.xz"
pack_libraries "$bundle/libraries.tar.xz"
if [[ $(ompi_info --version 2>/dev/null) == "Open MPI v4."* && -f $build/libquartet_mpi.so ]]; then
    pack_mpi "$bundle/mpi.tar.xz"
else
    note "There is no Open MPI 4 here, so ranks need the other machine's."
fi
{
    cat "$scratch/origins"
    type -P cc c++ gcc g++ cmake || true
    realpath -m "${CUDA_HOME:-/usr/local/cuda}"
} | grep ^/usr/ | sort -u >"$bundle/origins.txt"
git -C "$ROOT" describe --always --dirty >"$bundle/commit.txt" 2>/dev/null ||
    echo unknown >"$bundle/commit.txt"

bundle_kib=$(($(du -sb "$bundle" | cut -f1) / 1024))
total_kib=$((bundle_kib + $(tree_bytes) / 1024))
echo "$bundle holds $bundle_kib KiB; with the tree, $total_kib KiB must travel."
((total_kib < LIMIT_MIB * 1024)) || die "that is more than $LIMIT_MIB MiB"
