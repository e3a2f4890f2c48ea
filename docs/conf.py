"""How Sphinx builds this folder into a site. `make docs` runs it."""

from pygments.lexers.special import TextLexer

from streamfair import __version__

project = "streamfair"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3  # so that a link to a heading is written as it is on GitHub

default_role = "code"  # Docstrings put names in single backticks.
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]  # which lets one entry name several
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"streamfair {release}"
html_copy_source = False
html_show_copyright = False


def setup(app):
    app.add_lexer("csv", TextLexer)  # Pygments has none, and a `text` block is taken for output.
