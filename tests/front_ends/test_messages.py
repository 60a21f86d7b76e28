"""A message carries its options as data, and each front end spells them."""

import copy
import json
import pickle

import pytest

import dayfold
from dayfold.model.errors import Message, Option, Spelling
from tests.projects import Shop


@pytest.mark.parametrize(
    ("option", "flags", "yaml", "python"),
    [
        (Option("key"), "--key", "`unique_key`", "`key`"),
        (Option("types", {"a": "text"}), "--type 'a=text'", "`types: {a: text}`", '`types={"a": "text"}`'),
        (Option("rename", {"a b": "$c"}), "--rename 'a b=$c'", '`rename: {"a b": "$c"}`', '`rename={"a b": "$c"}`'),
        (Option("rename", "OLD=NEW"), "--rename OLD=NEW", "`rename: {OLD: NEW}`", '`rename={"OLD": "NEW"}`'),
        (Option("decimal", ","), "--decimal ,", '`decimal: ","` in `format`', '`decimal=","`'),
        (Option("header", False), "--no-header", "`header: false` in `format`", "`header=False`"),
        (Option("skip_bad"), "--skip-bad", "`skip_bad: true`", "`skip_bad=True`"),
        (Option("accept", ["1", "2"]), "--accept 1 --accept 2", "--accept 1 --accept 2", '`accept=["1", "2"]`'),
        (Option("from_", "DAY"), "--from DAY", "--from DAY", '`from_="DAY"`'),
    ],
    ids=lambda value: value.name if isinstance(value, Option) else "",
)
def test_an_option_has_three_spellings_which_survive_copying(option, flags, yaml, python):
    message = "--key " + Message(" ").join([option, "x"]) + "."
    stored = Message.from_json(json.loads(json.dumps(message.to_json())))
    raised = pickle.loads(pickle.dumps(dayfold.UsageError(message))).message
    for same in (message, stored, raised, copy.deepcopy(message)):
        assert [same.spelled(spelling) for spelling in Spelling] == [
            f"--key {text} x." for text in (flags, yaml, python)
        ]


def test_data_that_looks_like_a_flag_is_reported_as_it_is(tmp_path):
    shop = Shop(tmp_path)
    shop.feed(types={"n": "integer"})
    shop.days("id,n\n1,--key\n")
    for command in (["load"], ["run", "--day", "20240101"]):
        output = shop.cli(*command).output
        assert "--key" in output
        assert "unique_key" not in output


def test_each_front_end_names_the_remedy_in_its_own_way(tmp_path):
    shop = Shop(tmp_path)
    shop.days("id,n\n1,1\n1,2\n")
    shop.write("histories/t.yml", "source: data/t\nunique_key: id")
    with pytest.raises(dayfold.BadDumpsError) as raised:
        dayfold.fold(tmp_path / "data/t", "id", project=tmp_path)
    assert Option("keep_latest_by", "COL") in raised.value.options
    assert "--keep-latest-by COL" in shop.cli("fold", str(tmp_path / "data/t"), "--key", "id").output
    for format_ in ("table", "json"):
        assert "`keep_latest_by: COL`" in shop.cli("run", "--day", "20240101", "--format", format_).output


def test_a_mistake_in_a_file_names_the_files_options(tmp_path):
    shop = Shop(tmp_path)
    shop.write("histories/t.yml", "source: data/t\nunique_key: id\nignore_cols: id")
    expected = "`ignore_cols` names id, which `unique_key` names too."
    assert expected in shop.cli("export", "dbt-sources").output
    with pytest.raises(dayfold.UsageError, match=expected):
        dayfold.load_project(tmp_path)
