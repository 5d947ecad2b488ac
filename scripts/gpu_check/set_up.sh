#!/usr/bin/env bash
# set_up.sh BUNDLE BUILD PREFIX: makes the bundle's program, or with no bundle the build's, ready to
# run on this machine. It leaves in PREFIX:
#   quartet  runs the program with its libraries, under the command in $UNDER if there is one
#   bin      the folder of the program and its modules
#   mpirun   the launcher of their Open MPI, if there is one
set -euo pipefail
shopt -s nullglob
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../lib.sh"

bundle=$1 build=$2 prefix=$3
search_path=${LD_LIBRARY_PATH-}

# Importing PyTorch to ask it would take seconds.
wheel_folders() {
    "${PYTHON:-python3}" - <<'END' 2>/dev/null || true
import glob, sys
for folder in sys.path:
    for each in sorted(glob.glob(folder + "/nvidia/*/lib")):
        print(each)
END
}

# holder LIBRARY FOLDER...: the first of the folders that has it.
holder() {
    local folder
    for folder in "${@:2}"; do
        [[ ! -e $folder/$1 ]] || { echo "$folder" && return; }
    done
    return 1
}

loader_folders() {
    tr : '\n' <<<"$search_path"
    PATH+=:/sbin ldconfig -p | sed -n 's|.* => \(.*\)/lib[^/]*$|\1|p' | awk '!seen[$0]++'
}

# Only the libraries that the loader would miss add to its path.
find_nvidia_libraries() {
    local toolkit=${CUDA_HOME:-/usr/local/cuda} major name names folder known others
    major=$(ldd "$prefix/bin/libquartet_cuda.so" | sed -n 's/^\slibcublasLt\.so\.\([0-9]*\).*/\1/p')
    names=("libcublasLt.so.$major" libcudnn.so.9 "libnvrtc.so.$major" libnccl.so.2)
    mapfile -t others < <(printf '%s\n' "$toolkit"/lib{64,} && wheel_folders)
    for name in "${names[@]}"; do
        mapfile -t known < <(loader_folders)
        holder "$name" "${known[@]}" >/dev/null || ! folder=$(holder "$name" "${others[@]}") ||
            search_path+=${search_path:+:}$folder
    done
    mapfile -t known < <(loader_folders)
    for name in "${names[@]}"; do
        echo "=> $name: $(holder "$name" "${known[@]}" || echo not found)"
    done
}

mkdir -p "$prefix"
if [[ -d $bundle ]]; then
    printf '%s\0' "$bundle"/*.tar.xz | xargs -0 -n 1 -P 0 tar -C "$prefix" --no-same-owner -xJf
    search_path=$prefix/lib${search_path:+:$search_path}
    [[ ! -d $prefix/mpi ]] || ln -sf mpi/bin/mpirun "$prefix/mpirun"
else
    ln -sfn "$build" "$prefix/bin"
fi
if [[ ! -e $prefix/mpirun && $(mpirun --version 2>&1) == *"Open MPI"* ]]; then
    ln -s "$(command -v mpirun)" "$prefix/mpirun"
fi

if [[ -f $prefix/bin/libquartet_cuda.so ]]; then
    find_nvidia_libraries
    libraries=$(LD_LIBRARY_PATH=$search_path ldd "$prefix"/bin/{quartet,libquartet_cuda.so} 2>&1) ||
        die "$libraries"
    echo "$libraries"
    [[ $libraries != *"not found"* ]] || die "$(grep -m 1 'not found' <<<"$libraries")"
elif [[ ! ${QUARTET_CUDA_MODULE-} ]]; then
    die "the build has no CUDA module; it needs the CUDA toolkit"
fi

# Only the program gets the bundle's libraries; Python keeps the machine's.
cat >"$prefix/quartet" <<END
#!/usr/bin/env bash
export LD_LIBRARY_PATH=${search_path@Q}\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
exec \${UNDER-} ${prefix@Q}/bin/quartet "\$@"
END
chmod +x "$prefix/quartet"
"$prefix/quartet" --version
