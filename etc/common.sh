# shellcheck shell=bash
# What the set-up, test and CI scripts share. They source it from the top of the tree.

# Downloaded tools live outside the checkout, so that every clone reuses them.
cache=$(realpath -m "${GCOLL_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gcoll}")

# The cluster's unprivileged user must be able to read what root builds.
umask 022

fail() {
    echo "$*" >&2
    exit 1
}

heading() {
    printf '\n== %s\n' "$*"
}

need_root() {
    [ "$(id -u)" = 0 ] || fail "$1 needs root to $2: run it with sudo."
}

# conda_install NAME PACKAGE... puts conda-forge's packages in $cache/NAME, once. It fails only for
# lack of micromamba.
conda_install() {
    [ "$(cat "$cache/$1/.complete" 2>/dev/null)" != "${*:2}" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "The tests that need $1 will be skipped: micromamba installs it, and is not on PATH."
        return 1
    fi
    heading "Installing ${*:2} in $cache/$1"
    rm -rf "${cache:?}/$1"
    mkdir -p "$cache"
    # The lanes of .ci/run share micromamba's packages.
    flock "$cache" micromamba create --quiet --yes --prefix "$cache/$1" --override-channels \
        -c conda-forge "${@:2}" || fail "micromamba could not install ${*:2}."
    echo "${*:2}" >"$cache/$1/.complete"
}

torch_install() {
    conda_install torch pytorch-cpu=2.14 accelerate submitit
}

# frameworks_install makes $cache/frameworks, once: a virtual environment on top of torch_install's.
frameworks_install() {
    local home=$cache/frameworks
    local wheels=(transformers==5.27.1 lightning==2.6.6 deepspeed==0.20.4 jax==0.12.2)
    local contents

    contents="$(cat "$cache/torch/.complete") ${wheels[*]}"
    [ "$(cat "$home/.complete" 2>/dev/null)" != "$contents" ] || return 0
    heading "Installing ${wheels[*]} in $home"
    "$cache/torch/bin/python" -m venv --clear --system-site-packages --without-pip "$home" ||
        fail "Python could not create $home."
    # The constraint makes pip fail where it would fetch another PyTorch, with all of CUDA.
    "$home/bin/python" -m pip list --format=freeze | grep '^torch==' >"$home/constraints"
    "$home/bin/python" -m pip install --quiet --constraint "$home/constraints" "${wheels[@]}" ||
        fail "pip could not install ${wheels[*]}."
    echo "$contents" >"$home/.complete"
}

# mpi4py_install puts mpi4py's wheel in $cache/mpi4py, once, with the tests from its source archive.
mpi4py_install() {
    local home=$cache/mpi4py version=4.1.2 pip=(/usr/bin/python3 -m pip --quiet)
    local contents

    contents="$version $(/usr/bin/python3 --version)"
    [ "$(cat "$home/.complete" 2>/dev/null)" != "$contents" ] || return 0
    heading "Installing mpi4py $version in $home"
    rm -rf "$home"
    "${pip[@]}" install --target "$home" --only-binary mpi4py "mpi4py==$version" ||
        fail "pip could not install mpi4py $version."
    "${pip[@]}" download --dest "$home" --no-deps --no-binary mpi4py "mpi4py==$version" ||
        fail "pip could not download the source of mpi4py $version."
    tar -x -f "$home/mpi4py-$version.tar.gz" -C "$home" --no-same-owner --strip-components=1 \
        "mpi4py-$version/test"
    echo "$contents" >"$home/.complete"
}

# build DIRECTORY [CONFIGURE-ARGUMENT...] builds gcoll there and installs it in DIRECTORY/prefix.
build() {
    local directory=$PWD/$1
    local arguments=(--prefix="$directory/prefix" PYTHON=/usr/bin/python3 "${@:2}")

    heading "Building in $1"
    [ -x configure ] || autoreconf --install
    mkdir -p "$directory"
    if [ "$(cat "$directory/arguments" 2>/dev/null)" != "${arguments[*]}" ]; then
        (cd "$directory" && ../configure --quiet "${arguments[@]}")
        # make does not notice a change of flags.
        make -s -C "$directory" clean >/dev/null
        echo "${arguments[*]}" >"$directory/arguments"
    fi
    make -s -C "$directory" -j"$(nproc)"
    make -s -C "$directory" install >/dev/null
}

# unit_tests DIRECTORY runs `make check`, and shows cmocka's results, which that keeps in logs.
unit_tests() {
    local status=0

    heading "Unit tests in $1"
    find "$1/tests" -name '*_test.log' -delete
    make -s -C "$1" -j"$(nproc)" check || status=$?
    find "$1/tests" -name '*_test.log' -print0 | sort -z | xargs -0r cat
    return "$status"
}
