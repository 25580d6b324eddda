"""The native kernel. It is optional: where it cannot be built, the package installs and runs on NumPy."""

import sysconfig

from setuptools import Extension, setup

kernel = Extension(
    "chunkstore.kernel.native",
    ["chunkstore/kernel/native.c"],
    extra_compile_args=["-O3"],
    py_limited_api=True,
    optional=True,
)
if sysconfig.get_config_var("Py_GIL_DISABLED"):  # which has no stable ABI
    setup()
else:
    setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
