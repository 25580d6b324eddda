"""The native kernel. It is optional: where it cannot be built, the package installs and runs on NumPy."""

from setuptools import Extension, setup

kernel = Extension(
    "chunkstore.kernel.native",
    ["chunkstore/kernel/native.c"],
    extra_compile_args=["-O3"],
    py_limited_api=True,
    optional=True,
)
setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
