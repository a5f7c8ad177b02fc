"""Build the Cython kernels: each family once for every instruction set of the platform.

Two environment variables change the build. Remove ``build/`` when you change the second.

FASTLINREG_BUILD_KERNELS  a subset of baseline,avx2,avx512, for a quicker build
FASTLINREG_BUILD          "scalar": a plain double for a vector, which is what MSVC gets;
                          "checked": bounds checks, AddressSanitizer and UBSan
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("src/fastlinreg/_kernels")
# Cython writes its memoryview code here once, not into every module: a third less to compile.
SHARED = KERNELS / "cython_shared.c"
INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"],
}
# Contraction would break the error-free sums and products of double-double.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"]
# Python's own flags may turn these off. Without them, every store reloads the loops' sizes.
FLAGS += ["-fstrict-aliasing", "-fno-wrapv"]
# Unroll the small solvers whole, and leave short copying loops as loops, not calls of memcpy.
GCC_FLAGS = ["--param=max-completely-peeled-insns=2000", "-fno-tree-loop-distribute-patterns"]
# By default gcc copies a pair of vectors 16 bytes at a time, and the next load of a whole one
# stalls: a third of the time of double-double with AVX2.
GCC_12_AVX2_FLAGS = ["-mmove-max=256", "-mstore-max=256"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

MODE = os.environ.get("FASTLINREG_BUILD") or "release"
if MODE not in ("release", "scalar", "checked"):
    sys.exit(f"FASTLINREG_BUILD must be release, scalar or checked, got {MODE!r}")
CHECKED = MODE == "checked"

# A free-threaded Python has no stable ABI to build for. The kernels do not declare that they run
# without the GIL, so it turns the GIL on when they are imported.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

# On Windows, clang-cl has the vector extensions that MSVC lacks, and takes MSVC's options.
WINDOWS = sys.platform == "win32"
WINDOWS_COMPILER = os.environ.get("CC") or shutil.which("clang-cl") or "cl"
MSVC = WINDOWS and "clang" not in WINDOWS_COMPILER

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "wraparound": False,
    "initializedcheck": CHECKED,
    "cdivision": True,
    "auto_pickle": False,
}


def wanted_sets() -> list[str]:
    if chosen := os.environ.get("FASTLINREG_BUILD_KERNELS"):
        return chosen.split(",")
    x86 = sysconfig.get_platform().endswith(("x86_64", "amd64")) and sys.maxsize > 2**32
    return list(INSTRUCTION_SETS) if x86 and not MSVC and MODE != "scalar" else ["baseline"]


def macros() -> list[tuple[str, str]]:
    defined = [("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else []
    if MODE == "scalar":
        defined.append(("FLR_SCALAR", "1"))
    if CHECKED:
        defined.append(("FLR_CHECKED", "1"))
    elif not MSVC:
        # Tiles become registers only when inlined into a caller that knows their size.
        defined.append(("CYTHON_INLINE", "inline __attribute__((always_inline))"))
    return defined


def compiler_flags(instruction_set: str) -> list[str]:
    if MSVC:
        return ["/fp:precise"]
    flags = FLAGS + INSTRUCTION_SETS[instruction_set]
    if CHECKED:
        flags += ["-O1", "-g1", "-fno-omit-frame-pointer", *SANITIZERS]
    return [f"/clang:{flag}" for flag in flags] if WINDOWS else flags


def module_name(source: Path) -> str:
    return ".".join(source.relative_to("src").with_suffix("").parts)


def extension(source: Path, instruction_set: str) -> Extension:
    return Extension(
        module_name(source),
        [source.as_posix()],
        include_dirs=[KERNELS.as_posix()],
        depends=[header.as_posix() for header in KERNELS.glob("*.h")],
        define_macros=macros(),
        extra_compile_args=compiler_flags(instruction_set),
        extra_link_args=SANITIZERS if CHECKED else [],
        py_limited_api=STABLE_ABI,
    )


def gcc_version(command: list[str]) -> int:
    """The major version, or 0 for another compiler."""

    def ask(option: str) -> str:
        return subprocess.run([*command, option], capture_output=True, text=True).stdout

    is_gcc = "Free Software Foundation" in ask("--version")
    return int(ask("-dumpversion").split(".")[0].split("-")[0]) if is_gcc else 0


class BuildKernels(build_ext):
    """Run Cython only when compiling, so that metadata and the sdist come at once."""

    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()  # an editable install drops such options
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            nthreads=self.parallel,
            shared_utility_qualified_name=module_name(SHARED),
        )
        sources = {module.name: module.sources for module in translated}
        for module in self.extensions:
            module.sources = sources[module.name]
        if not WINDOWS and (version := gcc_version(self.compiler.compiler_so)):
            for module in self.extensions:
                module.extra_compile_args += GCC_FLAGS
                if version >= 12 and module.name.endswith("_avx2"):
                    module.extra_compile_args += GCC_12_AVX2_FLAGS
        if WINDOWS:
            self.compiler.initialize()  # once, before the threads that share it
            if not MSVC:
                self.compiler.cc = WINDOWS_COMPILER
        super().build_extensions()


if __name__ == "__main__":
    builds = [
        extension(source, name)
        for name in wanted_sets()
        for source in sorted(KERNELS.glob(f"builds/*_{name}.pyx"))
    ]
    others = [extension(source, "baseline") for source in [*sorted(KERNELS.glob("*.pyx")), SHARED]]
    setup(
        ext_modules=builds + others,
        cmdclass={"build_ext": BuildKernels},
        options={"bdist_wheel": {"py_limited_api": "cp311"} if STABLE_ABI else {}},
    )
