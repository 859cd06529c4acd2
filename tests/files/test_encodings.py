import pytest

from latentd import InvalidInput
from saved_tables import CLEAN, learned
from support import read_rows


@pytest.mark.parametrize("text", ["✓", "Δp", "é", "日本語", "Łódź", "°C"])
def test_valid_utf_8_is_always_that(saved, text):
    assert learned(saved(f"a,b\n{text},2\n"))["a"] == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("日本語です", "cp932"), ("Москва", "cp1251"), ("温度传感器", "gb18030"), ("κανονικό", "cp1253")],
)
def test_other_encodings_must_be_named(saved, text, encoding):
    path = saved(("a;b\n" + f"{text};2\n" * 20).encode(encoding))
    with pytest.raises(InvalidInput, match="--encoding"):
        learned(path)
    assert set(learned(path, encoding=encoding)["a"]) == {text}


@pytest.mark.parametrize(
    "text",
    [
        "Größe",
        "Málaga",
        "città",
        "sí",
        "Störung: Überdruck an der Förderpumpe",
        "Kühlmittel fehlt",
        "arrêt déclenché",
        "presión máxima",
        "Säätö",
        "Müller & Söhne, Köln",
        "Süd",
        "5 µm",
        "crème brûlée",
        "São João",
        "€",
        "Ångström",
    ],
)
def test_windows_1252_needs_no_option(saved, text):
    assert set(learned(saved(("a;b\n" + f"{text};2\n" * 20).encode("cp1252")))["a"]) == {text}


@pytest.mark.parametrize(("start", "rows"), [("✓", 1000), ("ok", 500_000)])
def test_a_late_byte_that_does_not_fit_names_the_option(saved, start, rows):
    with pytest.raises(InvalidInput, match="--encoding"):
        read_rows(saved(("a,b\n" + f"{start},2\n" * rows).encode() + b"caf\xe9,3\n"))
    with pytest.raises(InvalidInput, match="unknown"):
        read_rows(saved(CLEAN), encoding="zip")
