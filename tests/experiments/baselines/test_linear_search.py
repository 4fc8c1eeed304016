def test_linear_search_finds_linear_policy(run_comparison):
    search, best = run_comparison(
        contenders=["linear-search", "custom_components:select_by_sign"], steps=3000
    ).scores
    assert sum(search.returns) > 0.9 * sum(best.returns)
    assert not run_comparison(
        "box", environments=["Pendulum-v1"], contenders=["linear-search"], seeds=1
    ).failed
