"""For MkDocs: the README and the changelog join the site, and so do the files outside docs/ that pages link to."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files, config):
    for name, page in TOP_PAGES.items():
        files.append(File.generated(config, page, content=as_seen_from_docs((ROOT / name).read_text())))
    linked = {name for page in files.documentation_pages() for name in OUTSIDE.findall(page.content_string)}
    for name in linked - TOP_PAGES.keys():
        files.append(File.generated(config, f"files/{name}", abs_src_path=str(ROOT / name)))
    return files


def as_seen_from_docs(markdown):
    return re.sub(r"\]\((?!docs/|#)", "](../", markdown).replace("](docs/", "](")


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(lambda link: "](" + TOP_PAGES.get(link[1], f"files/{link[1]}"), markdown)
