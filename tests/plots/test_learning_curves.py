from somrl import plots


def test_learning_curve_counts_steps_and_skips_incomplete_line(ax, tmp_path):
    (tmp_path / "monitor.csv").write_text("#{}\nr,l,t\n1.5,10,0.1\n-2,5,0.2\n7,")
    assert plots.learning_curve(tmp_path, ax).lines[0].get_xydata().tolist() == [
        [10, 1.5],
        [15, -2],
    ]
    (tmp_path / "monitor.csv").write_text("#{}\nr,l,t\n")
    assert plots.learning_curve(tmp_path, ax).texts[0].get_text() == "No episode has ended"
