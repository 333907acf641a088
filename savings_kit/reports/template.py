"""Writes the cells of the shipped notebooks that follow from their options: `make notebooks`."""

import nbformat

from savings_kit.reports.kinds import KINDS
from savings_kit.reports.notebook import Template, shipped_notebook
from savings_kit.reports.notebook import with_option_cells as with_option_cells

if __name__ == "__main__":
    for kind in KINDS:
        template = Template(shipped_notebook(kind), kind)
        nbformat.write(template.notebook, template.path)
