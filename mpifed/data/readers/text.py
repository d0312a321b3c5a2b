"""Plain text, for a language model."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from mpifed.data.folders.file_sets import DataFile, as_clients, visible_files
from mpifed.data.readers.base import Reader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.errors import BadInput
from mpifed.experiment.data import PATH, TextDataSettings
from mpifed.experiment.fields import FilePath, setting
from mpifed.formats.text import existing, read_text

_SUFFIXES = (".txt", ".text", ".raw", ".tokens")
_WHOLE = re.compile(r"\A.*\S.*", re.DOTALL)
_SAMPLES = {
    "line": re.compile(r"^.*\S.*", re.MULTILINE),
    "paragraph": re.compile(r"^.*\S.*(\n.*\S.*)*+", re.MULTILINE),
    "document": _WHOLE,
    "row": _WHOLE,  # It is cut into rows once it is tokenized.
}


class PlainText(Reader):
    """A file of text, or a folder with a file for each client or for each split."""

    class Settings(TextDataSettings):
        path: FilePath = setting(PATH)
        sample_by: Literal["line", "paragraph", "document"] | None = setting(
            "A sample is a `line`, a `paragraph` or a whole `document`; if unset a line, or under `pack` a row", None
        )

        @property
        def language_key(self) -> str:
            return "kind = text"

        @property
        def text_unit(self) -> str:
            return self.sample_by or ("row" if self.pack else "line")

        @property
        def may_hold_text(self) -> bool:
            return True

    settings: Settings

    def source(self, recipe: Recipe) -> Source:
        root = existing(self.settings.path)
        files, notes = self._files_in(root) if root.is_dir() else ([DataFile(root)], [])
        return Source(lambda: map(self._samples, files), [file.path for file in files], notes)

    def _files_in(self, root: Path) -> tuple[list[DataFile], list[str]]:
        paths, left_out = visible_files(root, self.settings.kind, _SUFFIXES)
        files, notes = as_clients(paths, root)
        return files, [*notes, *left_out]

    def _samples(self, file: DataFile) -> Samples:
        text = read_text(file.path)
        texts = []
        lines = []
        line = 1
        start = 0
        for sample in _SAMPLES[self.settings.text_unit].finditer(text):
            line += text.count("\n", start, sample.start())
            start = sample.start()
            texts.append(sample[0])
            lines.append(line)
        if not texts:
            raise BadInput(f"{file.path} is empty. Add some text, or remove the file.")
        return Samples(
            origin=str(file.path),
            x=np.array(texts, object),
            y=np.zeros(len(texts)),
            client=file.client_id,
            split=file.split,
            places=np.array(lines),
            usual_tokenizer="words",
            has_labels=False,
        )
