"""The build steps that setup.cfg cannot express."""

from pathlib import Path

from setuptools import Extension, setup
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


SOURCES = Path("chainer_deconv/backends/native/src")

native_core = Extension(
    "chainer_deconv.backends.native._core",
    sorted(map(str, SOURCES.glob("*.cpp"))),
    depends=sorted(map(str, SOURCES.iterdir())),
    extra_compile_args=[
        "-std=c++17",
        "-O3",
        "-g0",
        "-ffp-contract=fast",
        "-fvisibility=hidden",
        "-fno-wrapv",
    ],
    extra_link_args=["-pthread"],
    optional=True,  # Without a compiler, the numpy back end serves.
)

setup(cmdclass={"build_py": BuildWithStartupHook}, ext_modules=[native_core])
