"""Database URLs, against the standard library's reading of them."""

from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from dayfold.model.addresses import DatabaseUrl

ODD = "p@ss/w?rd#&;:= %+é"


def test_any_text_survives_in_any_part_and_is_not_shown():
    built = DatabaseUrl.build("snowflake", "host", ODD, "s", user=ODD, password=ODD, options={"a": ODD, "unset": None})
    theirs, ours = urlsplit(built.text), DatabaseUrl.parse(built.text)
    assert ours.login == (unquote(theirs.username), unquote(theirs.password)) == (ODD, ODD)
    assert ours.host == theirs.hostname == "host"
    assert ours.names == [unquote(name) for name in theirs.path.split("/")[1:]] == [ODD, "s"]
    assert ours.options == dict(parse_qsl(theirs.query)) == {"a": ODD}
    assert not ours.is_ambiguous and "host" not in f"{ours} {ours!r}"


@pytest.mark.parametrize("password", ["a/b", "a?b", "a#b"])
def test_a_bare_sign_in_a_password_is_noticed(password):
    assert DatabaseUrl.parse(f"snowflake://me:{password}@account/db").is_ambiguous


def test_a_spark_master_may_have_brackets():
    url = DatabaseUrl.parse("SPARK://local[4]?spark.x=a+b")
    assert (url.scheme, url.host, url.options) == ("spark", "local[4]", {"spark.x": "a+b"})
