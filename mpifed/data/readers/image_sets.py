"""What the built-in image sets share. torchvision downloads them, and is imported only when needed, as it is slow."""

import contextlib
import socket
import sys
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from mpifed.cache_folder import cache_folder, one_at_a_time
from mpifed.data.folders.listing import list_folder
from mpifed.data.readers.base import Reader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment.data import AUGMENT, NORMALIZE, TRANSFORM, Augment, DataSettings, Normalize
from mpifed.experiment.fields import FilePath, Reference, setting

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

DOWNLOAD_AGAIN = "Delete it, and download it again."
_NETWORK_PATIENCE_SECONDS = 30


class ImageSet(Reader):
    """A published set of images, read from its official files."""

    class Settings(DataSettings):
        normalize: Normalize = setting(NORMALIZE, "channel")
        path: FilePath | None = setting("Folder of the files; the cache's `downloads` if unset", None)
        download: bool = setting("Fetch missing files", True)
        augment: Augment = setting(AUGMENT, False)
        transform: Reference | None = setting(TRANSFORM, None)
        pool: bool = setting("Merge the official test set into the rest before partitioning", False)
        split: Literal["balanced", "byclass", "bymerge", "digits", "letters", "mnist"] | None = setting(
            "Which EMNIST; `balanced` if unset", None
        )

        has_variants: ClassVar[bool] = False

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self.split and not self.has_variants:
                yield f"data.split chooses among EMNIST's sets and means nothing for {self.kind}. Remove it."

        @property
        def augmentation(self) -> bool | str:
            return self.augment

        @property
        def transform_reference(self) -> str | None:
            return self.transform

        @property
        def pools_test_samples(self) -> bool:
            return self.pool

    settings: Settings
    torchvision_name: ClassVar[str]
    inner_folder: ClassVar[str]
    """Where torchvision puts the files, below the folder that it is given."""

    @abstractmethod
    def file_names(self) -> list[str]:
        """Return the names of the set's files, without any `.gz`."""

    @abstractmethod
    def read(self, files: list[Path]) -> Iterator[Samples]:
        """Yield the images as bytes with their channels first, from the files in the order of their names."""

    def default_folder(self) -> Path:
        return cache_folder() / "downloads"

    def download_options(self) -> dict[str, str]:
        return {}

    def torchvision_class(self) -> Any:
        from torchvision import datasets

        return getattr(datasets, self.torchvision_name)

    def source(self, recipe: Recipe) -> Source:
        folder = Path(self.settings.path or self.default_folder())
        if self.settings.download and self._lacks_files(folder):
            with one_at_a_time(cache_folder() / f"{self.settings.kind}.lock"):
                if self._lacks_files(folder):  # Another job may have fetched them while this one waited.
                    self._download(folder)
        files = []
        for name in self.file_names():
            file = self._find(name, folder)
            if file is None:
                raise BadInput(f"{folder} lacks {name}. Check data.path, or set data.download = true.")
            files.append(file)
        notes = list_folder(files[0].parent, deep=False).notes(files) if self.settings.path else []
        return Source(lambda: self.read(files), files, notes, scale=1 / 255, may_hold_windows=False)

    def _find(self, name: str, folder: Path) -> Path | None:
        for place in (folder / self.inner_folder, folder, folder / "raw"):
            for file in (place / name, place / f"{name}.gz"):
                if file.is_file():
                    return file
        return None

    def _lacks_files(self, folder: Path) -> bool:
        return any(self._find(name, folder) is None for name in self.file_names())

    def _download(self, folder: Path) -> None:
        subject = f"{self.settings.kind} is not in {folder} and cannot be downloaded"
        cure = "Run `mpifed prepare` on a machine with a network, or set data.path to the files' folder."
        usual_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(_NETWORK_PATIENCE_SECONDS)  # A compute node may drop packets silently.
        try:
            with blamed_on(subject, cure), contextlib.redirect_stdout(sys.stderr):
                self.torchvision_class()(str(folder), download=True, **self.download_options())
        finally:
            socket.setdefaulttimeout(usual_timeout)
