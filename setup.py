"""The build steps that setup.cfg cannot express."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py


class BuildWithStartupHook(build_py):
    """Put a .pth file at the top of site-packages, where Python runs it at start-up."""

    def run(self) -> None:
        super().run()
        # An editable install ships nothing from build_lib.
        install = self.get_finalized_command("install")
        folder = Path(install.install_lib if self.editable_mode else self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "chainer_deconv.pth").write_text("import _chainer_deconv_hook\n")


PACKAGE = Path("chainer_deconv")


class BuildCore(build_ext):
    def build_extensions(self) -> None:
        for each in self.extensions if self.compiler.compiler_type == "mingw32" else ():
            # GCC does not align the stack for AVX on Windows. Users have none of its libraries.
            each.extra_compile_args += ["-Wa,-muse-unaligned-vector-move"]
            each.extra_link_args += ["-static"]
        compile_in_turn = self.compiler.compile

        def compile_at_once(files: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda file: compile_in_turn([file], **options)[0], files))

        self.compiler.compile = compile_at_once
        super().build_extensions()


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in PACKAGE.rglob(pattern))


CORE = Extension(
    "chainer_deconv.devices.cpu._core",
    files("*.cpp"),
    include_dirs=[str(PACKAGE)],
    depends=files("*.hpp", "*.inc", "*.h"),
    extra_compile_args=[
        "-std=c++17",
        "-O3",
        "-g0",
        "-ffp-contract=fast",
        "-fvisibility=hidden",
        "-fno-wrapv",
    ],
    extra_link_args=["-pthread"],
    optional=True,  # Without a compiler, the numpy back end and Chainer's own steps serve.
)

setup(cmdclass={"build_py": BuildWithStartupHook, "build_ext": BuildCore}, ext_modules=[CORE])
