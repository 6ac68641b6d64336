"""The examples of docs/layouts.md hold. Each makes its claims as `assert`s."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "layouts.md").read_text("utf-8")


@pytest.mark.parametrize(
    "example", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=lambda _: "python"
)
def test_example(example):
    assert "assert " in example
    exec(example, {})
