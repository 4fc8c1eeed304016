"""The output files of a comparison: CSV and LaTeX tables, figures and the HTML report."""
