"""The fixtures that several test files use."""

import pytest

pytest.register_assert_rewrite("e2e.rig")

from e2e.rig.tools import clean_environment


def pytest_configure():
    clean_environment()
