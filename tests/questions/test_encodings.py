"""Files that are not in UTF-8."""

import pytest

from mcqa_core.errors import UserError

HEADER = "question,A,B,C,answer\n"
ENGLISH = "".join(f"Which is the larger of {n} and {n + 1}?,{n},{n + 1},,B\n" for n in range(40))


@pytest.mark.parametrize("padding", ["", ENGLISH], ids=["alone", "among English"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Is 30°C warm?"),
        ("cp1252", "Who’s there?"),
        ("cp1252", "Is £20 much?"),
        ("cp1252", "What is 8 ÷ 2 × 3?"),
        ("cp1252", "Is 2 × 3 × 4 more than 6 × 4?"),
        ("cp1252", "Qual è la città più grande?"),
        ("cp1250", "Who was Dvořák?"),
        ("cp1253", "What is π?"),
        ("gbk", "Where is 北京?"),
        ("mac-roman", "Is 30°C warm?"),
        ("mac-roman", "Does water boil at 100°C?"),
        ("cp1254", "Türkiye'nin başkenti hangi şehirdir?"),
        ("cp850", "Wie heißt die größte Stadt?"),
        ("cp1250", "Która góra jest najwyższa na świecie?"),
        ("cp1251", "Какая планета самая большая?"),
        ("gbk", "世界上最高的山是哪一座?"),
        ("cp932", "日本で一番高い山はどれですか?"),
    ],
)
def test_a_legacy_encoding_decodes_or_the_error_names_it(load, encoding, text, padding):
    content = f"{HEADER}{text},x,y,z,B\n{padding}Last?,x,y,z,A\n".encode(encoding)
    try:
        dataset = load(content)
    except UserError as error:
        (suggestion,) = [line for line in str(error).splitlines() if text in line]
        dataset = load(content, encoding=suggestion.split()[1])
    assert dataset.questions[0].text == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Wie heißt die größte Stadt?"),
        ("cp1252", "¿Cuál es el río más largo de España?"),
        ("cp1252", "At which temperature does water boil, if it freezes at 0°C – and why’s that?"),
        ("cp1252", "Is 30°C warm?"),
        ("cp1250", "Która góra jest najwyższa na świecie?"),
        ("cp1251", "Какая планета самая большая?"),
        ("utf-16-le", "Wie heißt 北京?"),
    ],
)
def test_ordinary_text_in_a_legacy_encoding_needs_no_option(load, encoding, text):
    assert load(f'{HEADER}"{text}",x,y,z,B\n'.encode(encoding)).questions[0].text == text
