import somrl


def test_compare_runs_only_new_seeds_and_contenders(run_comparison):
    first = run_comparison(seeds=2)
    more = run_comparison(
        seeds=[0, 1, 7], contenders=["q-learning+custom_components:SignQuantiser", "random"]
    )
    assert (first.ran, more.ran) == (2, 4)
    assert more.runs[:2] == first.runs  # the seconds too
    assert somrl.compare(more.folder / "experiment.json", more.folder, report=False).ran == 0


def test_compare_counts_and_retries_failed_runs(run_comparison, make_faulty_contender):
    environments = [{"id": "custom_components:Corridor-v0", "solved": 0}]
    quantiser = {"quantiser": "custom_components:SignQuantiser"}  # to exceed a random policy
    [row] = run_comparison(
        contenders=[make_faulty_contender("raise") | quantiser], environments=environments
    ).summary
    assert [row[name] for name in ("seeds", "failed", "solved", "at_mark")] == [3, 1, 2, 2]
    repeated = run_comparison(
        contenders=[make_faulty_contender("") | quantiser], environments=environments
    )
    assert (repeated.ran, repeated.failed) == (1, [])
