import itertools

import pytest

from trajectory.versions import compare_versions


@pytest.mark.parametrize(
    "ascending",
    [
        ["0.9", "1.2.0-beta.2", "1.2.0rc1", "1.2.0-rc.10", "v1.2", "1.2.1+build.5", "1.10.0", "2"],
        ["2026-09-30", "2026-10-01"],
        ["release-9", "release-10"],
    ],
)
def test_numeric_versions_are_ordered(ascending):
    for older, newer in itertools.combinations(ascending, 2):
        assert (compare_versions(older, newer), compare_versions(newer, older)) == (-1, 1), (older, newer)


@pytest.mark.parametrize("pair", [("1234567", "7654321"), ("abc1234", "abc2345"), ("12b34", "13"), ("eu-2", "us-1")])
def test_hashes_and_different_prefixes_have_no_order(pair):
    assert compare_versions(*pair) is None
