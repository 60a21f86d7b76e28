"""Values from files stay exact and unchanged in every engine."""

import dayfold


def test_a_long_number_in_nested_json_is_not_rounded(lake, tmp_path):
    for day, last in (("20240101", 1), ("20240102", 2)):
        (tmp_path / f"{day}.jsonl").write_text(f'{{"id": 1, "v": {{"a": [1234.12345678901234567{last}]}}}}')
    table = f"{lake.schema}.exact"
    assert dayfold.fold(tmp_path, "id", db=lake.db, into=table).versions == 2
    assert "1234.123456789012345671" in str(dayfold.asof(table, "2024-01-01", db=lake.db)["v"][0])


def test_columns_that_turn_to_text_after_their_dumps_are_gone_make_no_version(lake, tmp_path):
    first = "id,a,b,c,d,e\n1,2020/1/5,2024-01-02T09:30:00+09:00,True,1.50,2024-01-02T09:30:00.50\n"
    for day, content in (("20240101", first), ("20240102", first + "2,x,x,x,x,x\n")):
        (path := tmp_path / f"{day}.csv").write_text(content)
        result = dayfold.fold(tmp_path, "id", db=lake.db, into=f"{lake.schema}.spelled")
        path.unlink()
    assert result.versions == 2, lake.rows("spelled")
