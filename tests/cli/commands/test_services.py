import pytest

pytestmark = pytest.mark.slow

MISTAKES = {
    "the rule 'hot'": '[alert_rules.hot]\nview = "gpu"\ncondition = "temperature > 80"',
    "silence 2": '[[silences]]\nnodes = "n1"\n[[silences]]\nnodes = "n[1-"',
}


@pytest.mark.parametrize("culprit", MISTAKES)
@pytest.mark.parametrize("command", ["process", "up --no-dashboard", "demo --no-dashboard"])
def test_a_bad_rule_or_silence_is_refused_by_name_before_anything_starts(
    run_here, tmp_path, command, culprit
):
    (tmp_path / "site.toml").write_text(MISTAKES[culprit])
    result = run_here(
        *command.split(), "--config", "site.toml", "--data", "store", "--duration", 1, cwd=tmp_path
    )
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("Error: ") and culprit in line
    assert [path.name for path in tmp_path.iterdir()] == ["site.toml"]
