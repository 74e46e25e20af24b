"""Generated pages are compared byte for byte, so each form of table is exact."""

from ortpatch.tables import markdown_head, markdown_line, markdown_table, padded_markdown_table, plain_lines


def test_only_the_named_characters_are_escaped() -> None:
    assert markdown_line(["a|<b", 1]) == "| a|<b | 1 |"
    assert markdown_line(["a|<b"], escape="|") == "| a\\|<b |"
    assert markdown_line(["a|<b"], escape="|<") == "| a\\|&lt;b |"


def test_a_head_aligns_figures_right() -> None:
    assert markdown_head(["a", "b"]) == "| a | b |\n|---|---|"
    assert markdown_head(["a", "b"], 1) == "| a | b |\n|---|--:|"
    assert markdown_head(["a", "b"], 0) == "| a | b |\n|--:|--:|"


def test_whole_tables() -> None:
    assert markdown_table(["a", "b"], [["x", 1]]) == "| a | b |\n| --- | --- |\n| x | 1 |"
    assert padded_markdown_table(["a", "b"], [["first", "1"]]) == "| a     |    b |\n| ----- | ---: |\n| first |    1 |"


def test_a_long_cell_pushes_only_its_own_row_apart() -> None:
    rows = [["a", "b"], ["longer", ""], ["longer", "c"]]
    assert plain_lines(rows) == ["a       b", "longer", "longer  c"]
    assert plain_lines(rows, 3) == ["a    b", "longer", "longer  c"]
    assert plain_lines([]) == []
