"""The little of ``pkg_resources`` that Chainer uses."""

import importlib.metadata

from packaging.requirements import Requirement


class ResolutionError(Exception):
    pass


class DistributionNotFound(ResolutionError):
    pass


class VersionConflict(ResolutionError):
    pass


def get_distribution(name: str) -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        raise DistributionNotFound(name) from None


def require(*requirements: str) -> None:
    for wanted in map(Requirement, requirements):
        if wanted.marker is None or wanted.marker.evaluate():
            version = get_distribution(wanted.name).version
            if not wanted.specifier.contains(version, prereleases=True):
                raise VersionConflict(f"{wanted} is required, but {version} is installed")


class WorkingSet:
    require = staticmethod(require)
