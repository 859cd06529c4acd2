import math

from latentd_runtime.cores import cpu_quota, usable_cores


def test_the_tightest_quota_of_a_group_and_its_parents_counts(tmp_path):
    (tmp_path / "pod/container").mkdir(parents=True)
    (tmp_path / "pod/cpu.max").write_text("150000 100000\n")
    (tmp_path / "pod/container/cpu.max").write_text("max 100000\n")
    (tmp_path / "membership").write_text("0::/pod/container\n")
    assert cpu_quota(tmp_path, tmp_path / "membership") == 1.5


def test_version_1_quotas_are_read(tmp_path):
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("-1\n")
    assert cpu_quota(tmp_path, tmp_path / "none") == math.inf
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("300000\n")
    assert cpu_quota(tmp_path, tmp_path / "none") == 3


def test_the_environment_sets_the_threads(monkeypatch):
    monkeypatch.setenv("LATENTD_THREADS", "7")
    assert usable_cores() == 7
