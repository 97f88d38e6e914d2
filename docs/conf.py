"""Sphinx settings. The build uses no network."""

import re

import kdpck

project = "kdpck"
release = kdpck.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_default_options = {
    "members": True,
    # scikit-learn's own methods refer to labels that only its manual has.
    "inherited-members": "BaseEstimator,_MetadataRequester,_SetOutputMixin,TransformerMixin,"
    "ClassNamePrefixFeaturesOutMixin,tuple",
    "exclude-members": "set_fit_request,set_partial_fit_request,set_predict_request,"
    "set_score_request",
}
autodoc_typehints = "none"
napoleon_use_ivar = True

html_theme = "furo"
html_show_copyright = False


def escape_fitted_names(app, what, name, obj, options, lines):
    """Keep reStructuredText from reading `n_clusters_` in a shape as a link."""
    lines[:] = [re.sub(r"_(?=,?\))", r"\\_", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_fitted_names)
