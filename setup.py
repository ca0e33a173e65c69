"""Builds the extension with CMake and ninja. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        destination = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        options = [
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={destination}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        # Unlike subprocess, this fails without a traceback that would bury CMake's own message.
        self.spawn(["cmake", "-S", ".", "-B", self.build_temp, "-G", "Ninja", *options])
        self.spawn(["cmake", "--build", self.build_temp, "--target", "_C"])


# The Makefile builds the extension itself, incrementally, and has pip install only the rest.
extensions = [] if os.environ.get("PTR_FAST_BUILT_BY_MAKE") else [Extension("ptr_fast._C", sources=[])]
setup(ext_modules=extensions, cmdclass={"build_ext": CMakeBuild})
