"""Sphinx's settings for `make docs`. The source folder is the repository's root, so links are the same in both."""

import re
import shutil
import sys
from pathlib import Path

from pygments.lexers import TextLexer

import mv3d

sys.path.insert(0, str(Path(__file__).parent))
import reference

project, release = "mv3d", mv3d.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 4
myst_enable_extensions = ["deflist"]
smartquotes = False  # it would make a dash of a flag's two hyphens
default_role = "literal"  # docstrings use Markdown's backticks
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"mv3d {release}"
html_copy_source = html_show_copyright = html_show_sphinx = html_use_index = html_domain_indices = False


def navigation(readme):
    """The pages in the order of the README's manual. A page that it lacks fails the build."""
    pages = re.findall(r"\]\(([^)#]+)\.md\)", readme.partition("\n## Manual\n")[2])
    return "\n".join(["```{toctree}", ":hidden:", *dict.fromkeys(pages), "```"])


def with_folders_listed(text, parent):
    """A link to a file becomes a download. The site has no folders, so a link to one becomes links to its files."""

    def listed(link):
        if not (folder := parent / link[2]).is_dir():
            return link[0]
        files = (f"[{path.name}]({Path(link[2], path.name).as_posix()})" for path in sorted(folder.glob("[!.]*.*")))
        return f"{link[1]} ({', '.join(files)})"

    return re.sub(r"\[([^]]+)]\(([\w./-]+)\)", listed, text)


def add_generated_text(app, page, source):
    source[0] = with_folders_listed(source[0], (app.srcdir / page).parent)
    if page == root_doc:
        source[0] += "\n" + navigation(source[0])
    elif page in reference.PAGES:
        source[0] += "\n" + "\n\n".join(reference.PAGES[page]())


def drop_automatic_docstring(app, what, name, thing, options, lines):
    """Python gives one to named tuples and their fields."""
    if lines and lines[0].startswith(("Alias for field number", name.rpartition(".")[2] + "(")):
        lines.clear()


def add_index_page(app, error):
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_generated_text)
    app.connect("autodoc-process-docstring", drop_automatic_docstring)
    app.connect("build-finished", add_index_page)
