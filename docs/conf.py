"""The manual as a site: these pages, the docstrings, and formulas that need no network."""

import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.addnodes import not_smartquotable
from sphinx.util.docutils import SphinxDirective
from sphinx.util.nodes import make_refnode

import markovshift as ms

project, release = "markovshift", ms.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "markovshift"
html_math_renderer = "mathml"
html_show_copyright = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
default_role = "code"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False

SUBPAGES = {"api": "site/api/*", "benchmarks": "benchmarks/*"}
PUBLIC = {
    name: (f"{package.__name__}.{name}", getattr(package, name))
    for package in (ms, ms.plots)
    for name in package.__all__
    if name != "plots"
}

# Prose and docstrings write ρ_h and n^(−r), so that they read well in a terminal too.
SCRIPT = r"\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\}|(?![a-z]{4})−?[^\W_]+|∞"
SCRIPTS = re.compile(rf"((?<=\b[^\W\d_])_(?:{SCRIPT})(?!\w)|\^(?:{SCRIPT}))")


class Docstrings(SphinxDirective):
    """Every public name that the given folders of the package define."""

    required_arguments, final_argument_whitespace = 1, True

    def run(self):
        lines = []
        for name, thing in PUBLIC.values():
            if thing.__module__.split(".")[1] in self.arguments[0].split():
                kind = "class" if isinstance(thing, type) else "function"
                lines.append(f".. auto{kind}:: {name}")
                if hasattr(thing, "predict"):  # the regressors share their methods
                    lines.append("   :inherited-members: BaseEstimator, _MetadataRequester")
        return self.parse_text_to_nodes("\n".join(lines))


def complete_page(app, page, source):
    if page == "index":
        readme = (Path(app.srcdir).parent / "README.md").read_text(encoding="utf-8")
        source[0] = f"{readme.replace('](docs/', '](')}\n{source[0]}"
    if page in SUBPAGES:
        source[0] += f"\n```{{toctree}}\n:hidden:\n:glob:\n\n{SUBPAGES[page]}\n```\n"
    source[0] = re.sub(r"\]\((\.\./)?CHANGELOG\.md", "](/site/changelog.md", source[0])


def skip_routing(app, what, name, thing, skip, options):
    """scikit-learn adds these methods, with links into its own manual."""
    return skip or re.fullmatch(r"set_\w+_request", name) is not None


def keep_signs(app, what, name, thing, options, lines):
    """In a docstring |x| is a size and ``k_`` a name, and neither is markup."""
    lines[:] = [
        line
        if line.lstrip().startswith((">>>", "..."))
        else re.sub(r"(``.*?``)|(\||(?<=\w)_(?!\w))", lambda m: m[1] or f"\\{m[2]}", line)
        for line in lines
    ]


def link_names(app, tree, page):
    """A public name in the text leads to its docstring."""
    for link in list(tree.findall(nodes.reference)):
        if link.astext() == "shape":  # from "array of shape (n,)", and not the attribute
            link.replace_self(link.children)
    objects = app.env.domains["py"].objects
    for code in list(tree.findall(nodes.literal)):
        found = re.match(r"(?:ms\.)?(?:plots\.)?(\w+)(\(|$)", code.astext())
        if not found or found[1] not in PUBLIC or isinstance(code.parent, nodes.reference):
            continue
        # Elsewhere a plain word, such as `rho` or `run`, may be a variable or a command.
        if page == "api" or not re.fullmatch("[a-z]+", found[0]):
            home, anchor, *_ = objects[PUBLIC[found[1]][0]]
            code.replace_self(make_refnode(app.builder, page, home, anchor, code.deepcopy()))


def raise_and_lower(app, tree, page):
    for text in list(tree.findall(nodes.Text)):
        is_prose = isinstance(text.parent, nodes.paragraph | nodes.strong | nodes.emphasis)
        if not is_prose or isinstance(text.parent, not_smartquotable):  # a parameter's name
            continue
        parts = [nodes.Text(part) for part in SCRIPTS.split(text.astext())]
        for i in range(1, len(parts), 2):
            sign, script = parts[i][0], parts[i][1:]
            node = nodes.subscript if sign == "_" else nodes.superscript
            parts[i] = node("", script[1:-1] if script[0] in "({" else script)
        text.parent.replace(text, parts)


def typeset(display):
    def visit(writer, node):
        writer.body.append(convert(node.astext(), display=display))
        raise nodes.SkipNode

    return visit, None


def setup(app):
    app.add_directive("docstrings", Docstrings)
    app.add_html_math_renderer("mathml", typeset("inline"), typeset("block"))
    app.connect("source-read", complete_page)
    app.connect("autodoc-skip-member", skip_routing, priority=400)
    app.connect("autodoc-process-docstring", keep_signs, priority=400)
    app.connect("doctree-resolved", raise_and_lower)
    app.connect("doctree-resolved", link_names)
