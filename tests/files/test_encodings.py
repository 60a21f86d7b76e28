import pytest

FRENCH = ["François Lefèvre", "Zoë Bénard", "Hélène Côté"]
SPANISH = ["José Muñoz", "Málaga", "Inés Peña", "A Coruña", "María Ibáñez", "León"]


def write(folder, words, encoding):
    folder.days(("id,v\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words))).encode(encoding))


@pytest.mark.parametrize("words", [FRENCH, SPANISH, [*FRENCH, "Côte d’Ivoire", "5 €"]])
def test_western_names_are_read_as_windows_wrote_them(folder, words):
    write(folder, words, "cp1252")
    assert folder.values() == words


def test_signs_in_which_variants_of_an_encoding_differ_raise_no_doubt(folder):
    words = ["株式会社山田商店", "東京都中央区１－２", "営業時間９時～１７時"]
    write(folder, words, "cp932")
    assert folder.values() == words


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp850", FRENCH),
        ("cp850", SPANISH),
        ("mac_roman", FRENCH),
        ("cp1250", ["Poznań", "Toruń", "Kraków"]),
        ("cp1257", ["Rīga", "Liepāja", "Cēsis"]),
    ],
)
def test_a_rarer_encoding_does_not_pass_for_a_usual_one(folder, encoding, words):
    write(folder, words, encoding)
    assert "`encoding" in folder.refusal()
    assert folder.values(encoding=encoding) == words
