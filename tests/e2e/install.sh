#!/usr/bin/env bash
# Checks the installed tree and the Debian package, as an ordinary user.
#
#   install.sh          from the build in build/, into a temporary folder
#   install.sh --full   from a clone of the latest commit, which is removed before anything runs. As
#                       root it also installs the package on this machine, and removes it again. It runs
#                       the tutorial from both, which downloads its model.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../../scripts/lib.sh"
# shellcheck source=tests/support/checks.sh
source "$ROOT/tests/support/checks.sh"

[[ $* == '' || $* == --full ]] || { note "usage: $(basename "$0") [--full]" && exit 2; }
ensure_packages dpkg-dev file git groff-base

work=$(mktemp -d)
chmod 755 "$work"
package_installed=false passed=0 failed=0 skipped=0
trap '! $package_installed || dpkg --purge quartet >/dev/null; rm -rf "$work"' EXIT

# check NAME COMMAND...: stops at the command's first failure, and then shows the end of its output.
check() {
    set +e
    (set -ex && "${@:2}") >"$work/log" 2>&1
    local status=$?
    set -e
    if ((status == 0)); then
        echo "passed: $1" && ((++passed))
    else
        tail -n 30 "$work/log" && echo "FAILED: $1" && ((++failed))
    fi
}

# as_user PREFIX SCRIPT: in a new home, with a bare environment in which Python and the tools that
# build or install leave a mark and fail.
as_user() {
    local home tool user=()
    home=$(mktemp -d -p "$work")
    mkdir "$home/forbidden"
    for tool in apt-get cmake sudo python python3; do
        printf '#!/bin/sh\ntouch ~/called; exit 1\n' | install /dev/stdin "$home/forbidden/$tool"
    done
    if ((EUID == 0)); then
        chown nobody "$home"
        user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
    fi
    "${user[@]}" env -i -C "$home" HOME="$home" PREFIX="$1" PATH="$home/forbidden:$1/bin:/usr/bin:/bin" \
        HF_HUB_CACHE="$work/hub" HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 CUDA_VISIBLE_DEVICES= bash -exo pipefail -c "$2"
    [[ ! -e $home/called ]]
}

# shellcheck disable=SC2016
three_stages() {
    as_user "$1" '
        ((EUID != 0))
        examples=$PREFIX/share/quartet/scripts/examples
        head -n 4 "$examples/train.jsonl" >rows.jsonl
        run_step1.sh --model_name_or_path "$examples/tiny-model" --random_init --max_steps 1
        run_step2.sh --data_path rows.jsonl --max_steps 1
        ranks=1
        [[ ! -f $PREFIX/lib/quartet/libquartet_mpi.so ]] || ranks=2
        run_step3.sh --data_path rows.jsonl --max_steps 1 --max_answer_seq_len 4 --num_procs $ranks
        grep -q "Average reward" output/step3/training.log
        quartet generate --model_name_or_path output/step3/actor --data_path rows.jsonl \
            --max_new_tokens 2 | grep -c token_ids | grep -x 4'
}

# shellcheck disable=SC2016
manuals() {
    as_user "$1" '
        quartet --version | grep -E "^quartet [0-9]+\.[0-9]+\.[0-9]+"
        zcat -f "$PREFIX"/share/man/man1/quartet.1* | groff -man -Tascii -P-cbou | grep -c -- --kl_coef
        source "$PREFIX/share/bash-completion/completions/quartet"
        complete -p quartet
        grep -q "Apache License" "$PREFIX/share/doc/quartet/copyright"
        "$PREFIX/libexec/quartet/deepspeed" --help | grep -c -- --hostfile
        [[ ! -e $PREFIX/bin/deepspeed ]]'
}

# Every `sh` block of the installed page, as it stands. The text says which rate wins.
# shellcheck disable=SC2016
tutorial() {
    as_user "$1" '
        sed -n "/^\`\`\`sh$/,/^\`\`\`$/{/^\`/!p}" "$PREFIX/share/doc/quartet/docs/tutorial.md" >tutorial.sh
        source tutorial.sh
        loss() { grep "\"eval\"" "$1/metrics.jsonl" | tail -n 1 | grep -oP "\"loss\": \K[^,]+"; }
        awk "BEGIN { exit !($(loss lr-1e-4) < $(loss lr-1e-5)) }"
        [[ -s rates.html && $(head -c 4 helpdesk.gguf) == GGUF && $(head -c 4 helpdesk-rlhf.gguf) == GGUF ]]
        (($(stat -c %s helpdesk.gguf) > 140000000))
        rm -r ../helpdesk'
}

# as_user has neither the network's settings nor this user's cache.
fetch_tutorial_model() {
    local model
    model=$(sed -n 's/^model=//p' "$ROOT/docs/tutorial.md")
    HF_HUB_CACHE=$work/hub "$work/prefix/bin/quartet" chat --model_name_or_path "$model" </dev/null
    chmod -R a+rX "$work/hub"
}

# stands_alone TREE SOURCE. The CUDA module's kernels keep their sources' names, for profilers.
stands_alone() {
    local link
    no grep -rlF --exclude=libquartet_cuda.so -- "$2/" "$1"
    find "$1" -name '*.so' -exec readelf -d {} + -exec env -i ldd {} + >"$work/libraries"
    no grep -F -e "$2/" -e 'not found' "$work/libraries"
    find "$1" -type l | while read -r link; do
        [[ $(readlink "$link") != /* && $(realpath -e "$link") == "$1"/* ]]
    done
}

package_is_sound() {
    local depends
    depends=$(dpkg-deb --field "$1" Depends)
    [[ $depends == *libc6* && $depends == *libdnnl* && $depends == *libaio* ]]
    [[ ! $depends =~ mpi|cuda|cublas|nccl ]]
    dpkg-deb --contents "$1" | awk '$2 != "root/root" || $1 !~ /^(l|[-d]rw.r-.r-.)/ { print; exit 1 }'
    dpkg-deb --extract "$1" "$work/extracted"
    file "$work/extracted/usr/bin/quartet" | grep -F ', stripped'
    [[ ! -f $work/extracted/usr/lib/quartet/libquartet_mpi.so ]] ||
        dpkg-deb --field "$1" Recommends | grep openmpi-bin
    find "$work/prefix" -printf '%P\n' | sort >"$work/installed"
    find "$work/extracted/usr" -printf '%P\n' | sed 's/\.gz$//' | sort | diff "$work/installed" -
}

package_leaves_nothing() {
    dpkg --purge quartet
    [[ ! -e /usr/bin/quartet && ! -L /usr/bin/run_step1.sh && ! -e /usr/share/quartet ]]
}

source=$ROOT
if [[ $* == --full ]]; then
    source=$work/clone
    git clone --quiet "file://$ROOT" "$source"
    "$source/scripts/install.sh" "$work/before moving"
    mv "$("$source/scripts/install.sh" --deb)" "$work"
    rm -rf "$source"
else
    cmake --install "$ROOT/build" --prefix "$work/before moving" --strip >/dev/null
    (cd "$work" && cpack --config "$ROOT/build/CPackConfig.cmake" -B "$work" >/dev/null)
fi
mv "$work/before moving" "$work/prefix"
package=$(echo "$work"/quartet_*.deb)

check "nothing installed refers to the source tree" stands_alone "$work/prefix" "$source"
check "the three stages run from the moved prefix" three_stages "$work/prefix"
check "the man page, completion, licence and stand-in are there" manuals "$work/prefix"
check "the package has the same files, and needs neither MPI nor CUDA" package_is_sound "$package"
if [[ $* == --full ]]; then
    check "the tutorial's model is downloaded" fetch_tutorial_model
    check "the tutorial runs from the prefix" tutorial "$work/prefix"
fi

if [[ $* == --full ]] && { ((EUID != 0)) || dpkg-query -W quartet &>/dev/null; }; then
    echo "skipped: installing the package, which takes root and a machine without it" && ((++skipped))
elif [[ $* == --full ]]; then
    package_installed=true
    check "dpkg installs the package" dpkg --install "$package"
    check "the three stages run from /usr" three_stages /usr
    check "the tutorial runs from /usr" tutorial /usr
    check "dpkg removes it" package_leaves_nothing
    dpkg-query -W quartet &>/dev/null || package_installed=false
fi
echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0))
