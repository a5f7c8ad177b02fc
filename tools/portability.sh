#!/usr/bin/env bash
# Build from the sdist, install outside the checkout, and test: one way for each check named.
#
#   tools/portability.sh CHECK... [-- PYTEST ARGUMENTS]
#
# docs/development.md says what each check proves and needs. It runs on Linux x86-64.
# Environments and wheels are kept in $WORK, and a wheel is rebuilt only when its sources change.
set -euo pipefail

CHECKS=(workflows audit wheel git pythons oldest clang scalar checked no-avx2 aarch64)
ROOT=$(cd "$(dirname "$0")/.." && pwd)
WORK=${WORK:-${XDG_CACHE_HOME:-$HOME/.cache}/fastlinreg-portability}
PYTHON=${PYTHON:-python3.11}
LATER_PYTHONS=${LATER_PYTHONS:-python3.12 python3.13}
unset PYTHONPATH

# environment NAME PYTHON PIP-ARGUMENTS...: make a virtual environment, or bring it up to date.
environment() {
    local folder=$WORK/env/$1
    if [[ ! -d $folder ]]; then
        "$2" -m venv "$folder"
        "$folder/bin/python" -m pip install --quiet 'pip>=25.1'
    fi
    (cd "$ROOT" && "$folder/bin/python" -m pip install --quiet "${@:3}")
}

# conda_environment NAME ARGUMENTS...: for what PyPI does not have.
conda_environment() {
    [[ -d $WORK/env/$1/bin ]] || micromamba create --yes -p "$WORK/env/$1" -c conda-forge "${@:2}"
}

# Leaves the sdist in $WORK/sdist, and its tests in $WORK/tests with no source tree to import.
make_sdist() {
    environment release "$PYTHON" --group release
    rm -rf "$WORK/sdist" "$WORK/tests"
    "$RELEASE/python" -m build -qq --sdist --outdir "$WORK/sdist" "$ROOT"
    mkdir "$WORK/tests"
    tar -xzf "$WORK"/sdist/*.tar.gz -C "$WORK/tests" --strip-components 1
    SOURCES=$(cd "$WORK/tests" &&
        find src/fastlinreg setup.py pyproject.toml -type f | sort | xargs sha256sum | sha256sum)
    rm -r "$WORK/tests/src"
}

# build NAME VARIABLE=VALUE...: a wheel from the sdist, whose path is left in $WHEEL.
build() {
    local folder=$WORK/wheels/$1/${SOURCES:0:16}
    if ! compgen -G "$folder/*.whl" > /dev/null; then
        rm -rf "$WORK/wheels/$1"
        env "${@:2}" "$RELEASE/python" -m pip wheel --quiet --no-deps --no-cache-dir \
            --wheel-dir "$folder" "$WORK"/sdist/*.tar.gz
    fi
    WHEEL=$(echo "$folder"/*.whl)
}

# install NAME PYTHON PIP-ARGUMENTS...: an environment with $WHEEL in it.
install() {
    environment "$@" "$WHEEL"
    environment "$1" "$2" --force-reinstall --no-deps "$WHEEL" # every build has the same version
}

# run_tests COMMAND...: the command starts a Python.
run_tests() {
    "$@" -c 'import fastlinreg as flr; print(flr.__file__, flr.runtime_info())'
    (cd "$WORK/tests" && "$@" -m pytest -q -n auto "${PYTEST_ARGUMENTS[@]}")
}

test_build() {
    build "$@"
    install test "$PYTHON" --group test
    run_tests "$WORK/env/test/bin/python"
}

# emulate NAME ARCHITECTURE QEMU...: test $WHEEL on a conda environment's Python, under qemu.
emulate() {
    local prefix=$WORK/env/$1
    local python=$prefix/bin/emulated-python
    # Python takes this script for itself, so the processes that tests start are emulated too.
    printf '#!/bin/sh\nexec %s -0 "%s" "%s" "$@"\n' "${*:3}" "$python" "$prefix/bin/python3.11" \
        > "$python"
    chmod +x "$python"
    install_for "$1" "$2" --no-deps --upgrade "$WHEEL"
    "$python" -c 'import fastlinreg as flr; assert flr.runtime_info()["kernels"] == ["baseline"]'
    # Emulation is tens of times slower, so by default run only the numerics of each kernel family.
    local given=("${PYTEST_ARGUMENTS[@]}")
    [[ ${#given[@]} -gt 0 ]] || given=(tests/solvers/test_{hard_cases,nist,large}.py
        tests/solvers/descent/test_descent.py tests/data/test_array_types.py
        -k "not test_a_stack_of_small_wide_problems") # which alone takes a quarter of an hour
    local PYTEST_ARGUMENTS=("${given[@]}")
    run_tests "$python"
}

# install_for NAME ARCHITECTURE PIP-ARGUMENTS...: install into a conda environment from outside.
install_for() {
    (cd "$ROOT" && "$RELEASE/python" -m pip install --quiet --only-binary :all: \
        --python-version 3.11 --platform "linux_$2" --platform "manylinux2014_$2" \
        --platform "manylinux_2_28_$2" --target "$WORK/env/$1/lib/python3.11/site-packages" "${@:3}")
}

check_workflows() {
    conda_environment linters actionlint shellcheck
    (
        cd "$ROOT"
        PATH=$WORK/env/linters/bin:$PATH actionlint
        "$WORK/env/linters/bin/shellcheck" .ci/run tools/*.sh
        for target in linux:x86_64 linux:aarch64 macos:arm64 macos:x86_64 windows:AMD64; do
            "$RELEASE/cibuildwheel" --print-build-identifiers \
                --platform "${target%:*}" --archs "${target#*:}"
        done
    )
}

check_audit() {
    build default
    rm -rf "$WORK/repaired"
    PATH=$RELEASE:$PATH auditwheel repair --wheel-dir "$WORK/repaired" "$WHEEL"
    "$RELEASE/abi3audit" --strict --summary "$WORK"/repaired/*.whl
    "$RELEASE/twine" check --strict "$WORK"/repaired/*.whl "$WORK"/sdist/*.tar.gz
    du -h "$WORK"/repaired/*.whl "$WORK"/sdist/*.tar.gz
}

check_wheel() { test_build default; }
check_clang() { test_build clang CC=clang; }
check_scalar() { test_build scalar FASTLINREG_BUILD=scalar; }

check_git() {
    rm -rf "$WORK/env/git"
    environment git "$PYTHON" "git+file://$ROOT"
    "$WORK/env/git/bin/python" "$WORK/tests/examples/demo.py"
}

check_pythons() {
    build default
    for python in $LATER_PYTHONS; do
        install "$(basename "$python")" "$python" --group test
        run_tests "$WORK/env/$(basename "$python")/bin/python"
    done
}

check_oldest() {
    local pins
    mapfile -t pins < <("$RELEASE/python" -c '
import sys, tomllib
project = tomllib.load(sys.stdin.buffer)["project"]
for requirement in sum(project["optional-dependencies"].values(), project["dependencies"]):
    print(requirement.replace(">=", "=="))' < "$ROOT/pyproject.toml")
    build default
    # With other libraries of about the same age.
    install oldest "$PYTHON" --group test "${pins[@]}" \
        'pandas<2.3' 'polars==1.36.1' 'pyarrow<20' 'statsmodels<0.15' 'pyparsing<3.3'
    run_tests "$WORK/env/oldest/bin/python"
}

check_checked() {
    build checked FASTLINREG_BUILD=checked CC=gcc
    install test "$PYTHON" --group test
    # Python is not built with the sanitizer, so its runtime must be loaded first, and C++'s with
    # it for libraries that throw. Python leaks at exit by design.
    local options=(
        --capture=sys # so that a sanitizer's report reaches the terminal
        -W error::pytest.PytestUnraisableExceptionWarning # a bad index in a noexcept function
        --deselect tests/api/test_process.py::test_memory # the sanitizer holds on to freed memory
    )
    PYTEST_ADDOPTS="${options[*]}" run_tests env PYTHONMALLOC=malloc \
        LD_PRELOAD="$(gcc -print-file-name=libasan.so):$(gcc -print-file-name=libstdc++.so)" \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
        "$WORK/env/test/bin/python"
}

check_no-avx2() {
    # The reference BLAS, which no setting of the host can steer to instructions this CPU lacks.
    conda_environment no-avx2 python=3.11 'libblas=*=*netlib' numpy scipy narwhals tqdm \
        pytest pytest-xdist hypothesis pandas scikit-learn statsmodels
    install_for no-avx2 x86_64 --upgrade proclimits threadpoolctl
    build default
    emulate no-avx2 x86_64 qemu-x86_64 -cpu Nehalem
}

check_aarch64() {
    conda_environment aarch64 --platform linux-aarch64 python=3.11
    [[ -d $WORK/env/aarch64/lib/python3.11/site-packages/numpy ]] ||
        install_for aarch64 aarch64 --group test proclimits tqdm
    build aarch64 CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
        CPPFLAGS="-I$WORK/env/aarch64/include/python3.11" _PYTHON_HOST_PLATFORM=linux-aarch64
    emulate aarch64 aarch64 qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu
}

chosen=()
while [[ $# -gt 0 && $1 != -- ]]; do
    [[ " ${CHECKS[*]} " == *" $1 "* ]] || { echo "$1 is none of: ${CHECKS[*]}" >&2; exit 2; }
    chosen+=("$1")
    shift
done
[[ ${#chosen[@]} -gt 0 ]] || { echo "name one or more of: ${CHECKS[*]}" >&2; exit 2; }
PYTEST_ARGUMENTS=("${@:2}")
RELEASE=$WORK/env/release/bin

mkdir -p "$WORK"
cd "$WORK"
make_sdist
for check in "${chosen[@]}"; do
    SECONDS=0
    echo "== $check"
    "check_$check"
    echo "== $check passed in $SECONDS s"
done
