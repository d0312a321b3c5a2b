"""Where Numba keeps the kernels. By default it knows a source file by its path and time, which each install changes."""

from numba.core.caching import UserProvidedCacheLocator


class ContentLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """A locator that ignores the path and the time. The name of the archive already says which source was compiled."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "kernels"

    def get_source_stamp(self) -> int:
        return 0
