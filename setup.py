"""Build the Cython kernels: each family once for every instruction set of the platform."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("src/fastlinreg/_kernels")
INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl"],
}
# Contraction would break the error-free sums and products of doubled precision.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
MACROS = [
    ("Py_LIMITED_API", "0x030B0000"),
    # Tiles become registers only when inlined into a caller that knows their size.
    ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}


def wanted_sets() -> list[str]:
    if chosen := os.environ.get("FASTLINREG_BUILD_KERNELS"):
        return chosen.split(",")
    return list(INSTRUCTION_SETS) if "x86_64" in sysconfig.get_platform() else ["baseline"]


def extension(source: Path, flags: list[str]) -> Extension:
    return Extension(
        ".".join(source.relative_to("src").with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[KERNELS.as_posix()],
        depends=[header.as_posix() for header in KERNELS.glob("*.h")],
        define_macros=MACROS,
        extra_compile_args=FLAGS + flags,
        py_limited_api=True,
    )


extensions = [
    extension(source, INSTRUCTION_SETS[name])
    for name in wanted_sets()
    for source in sorted(KERNELS.glob(f"builds/*_{name}.pyx"))
] + [extension(source, []) for source in sorted(KERNELS.glob("*.pyx"))]

setup(
    ext_modules=cythonize(
        extensions, build_dir="build/cython", include_path=["src"], compiler_directives=DIRECTIVES
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": os.cpu_count()}},
)
