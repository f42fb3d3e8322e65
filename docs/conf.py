import chainer_deconv

project = "chainer-deconv"
release = chainer_deconv.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
default_role = "literal"
