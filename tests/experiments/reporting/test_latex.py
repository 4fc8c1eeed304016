from somrl.experiments.reporting import latex


def test_latex_escapes_labels():
    assert latex.escape_latex("[a]_{b} $#\n--") == r"{[a]\_\{b\} \$\# -{}-}"
    assert latex.escape_latex(r"\input~^^5c") == (
        r"{\textbackslash{}input\textasciitilde{}\textasciicircum{}\textasciicircum{}5c}"
    )
    assert r"{2x-1} & {$-$3.5} & {2$\times$} \\" in latex.format_tabular(
        [*"abc"], {"": [["2x-1", "-3.5", "2x"]]}
    )
