"""For MkDocs: the README is the site's first page, and the files that pages link to outside docs/ join the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files, config):
    readme = re.sub(r"\]\((?!docs/|#)", "](../", (ROOT / "README.md").read_text()).replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for name in {name for page in files.documentation_pages() for name in OUTSIDE.findall(page.content_string)}:
        files.append(File.generated(config, f"files/{name}", abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(r"](files/\1", markdown)
