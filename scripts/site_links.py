"""A MkDocs hook that brings into the site whatever the manual links to elsewhere in the repository.

Each such file becomes a page under `repository/`, and so do the READMEs. A link to nothing is left as it is,
so MkDocs's own checks of links and anchors cover all of them.
"""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

GUIDES = ("README.md", "CONTRIBUTING.md", "benchmarks/README.md", "benchmarks/results/README.md")
_AS_THEY_ARE = (".png", ".svg", ".pdf", ".html", ".gz", ".xz")


def on_files(files: Files, config: MkDocsConfig) -> None:
    root = Path(config.docs_dir).parent
    waiting = [
        *(Path(page.abs_src_path) for page in files.documentation_pages()),
        *map(root.joinpath, GUIDES),
    ]
    seen = set()
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen.add(path)
        uri = _uri(path, root)
        if path.suffix in _AS_THEY_ARE:
            if not files.get_file_from_path(uri):
                files.append(File.generated(config, uri, abs_src_path=str(path)))
            continue
        text = path.read_text(encoding="utf-8") if path.suffix == ".md" else _shown(path, root)
        for link, target in _targets(text, path, root):
            waiting.append(target)
            moved = posixpath.relpath(_uri(target, root), posixpath.dirname(uri) or ".")
            text = text.replace(f"]({link})", f"]({urlsplit(link)._replace(path=moved).geturl()})")
        if page := files.get_file_from_path(uri):
            page.content_string = text
        else:
            files.append(File.generated(config, uri, content=text))


def _uri(path: Path, root: Path) -> str:
    if path.is_relative_to(root / "docs"):
        return path.relative_to(root / "docs").as_posix()
    # MkDocs leaves out names that begin with a dot.
    place = f"repository/{path.relative_to(root).as_posix()}".replace("/.", "/_")
    return place if path.suffix in (".md", *_AS_THEY_ARE) else f"{place}.md"


def _targets(text: str, page: Path, root: Path) -> Iterator[tuple[str, Path]]:
    """Each link to something that the repository has."""
    for block in MarkdownIt().enable("table").parse(text):
        for token in block.children or ():
            link = str(token.attrs.get("href") or token.attrs.get("src") or "")
            address = urlsplit(link)
            target = Path(posixpath.normpath(page.parent / unquote(address.path)))
            if address.path and not address.scheme and target.is_relative_to(root) and target.exists():
                opening = (target / name for name in ("README.md", "index.md"))
                yield link, next(filter(Path.exists, opening), target)


def _shown(path: Path, root: Path) -> str:
    """A file's text, or the names in a folder."""
    if path.is_dir():
        names = (each.relative_to(path).as_posix() for each in path.rglob("*") if each.is_file())
        content = "\n".join(sorted(name for name in names if "__pycache__" not in name))
    else:
        content = path.read_text(encoding="utf-8").rstrip()
    language = path.suffix[1:] if path.suffix in (".py", ".toml", ".json") else "text"
    return f"# `{path.relative_to(root)}`\n\n``````{language}\n{content}\n``````\n"
