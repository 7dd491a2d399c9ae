import random

import pytest

from storage.full_text.words import MAX_WORD_BYTES, split_document, split_query


def matches(query, text):
    words = split_query(query)
    return bool(words) and {word.encode() for word in words} <= split_document(text.encode())


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("REFUND", "I want a refund."),
        ("ord-1234", "Order ORD_1234 has shipped"),
        ("don't", "I don’t know"),
        ("cafe", "Le CAFÉ"),
        ("café", "cafe\u0301"),
        ("STRASSE", "Hauptstraße, Straße"),
        ("straße", "STRAẞE"),
        ("istanbul", "İSTANBUL"),
        ("ISPARTA", "ısparta"),
        ("lodz", "Łódź"),
        ("ΟΔΟΣ", "οδός"),
        ("ВОЗВРАТ", "«возврат»"),
        ("nguyen duc", "Nguyễn Đức"),
        ("مرحبا", "مَرْحَبـًا"),
        ("שלום", "שָׁלוֹם"),
        ("किताब", "यह किताब है।"),
        ("退款", "我想申请退款，谢谢"),
        ("款", "我想申请退款"),
        ("iphone", "我的iPhone坏了"),
        ("キャンセル", "予約をｷｬﾝｾﾙしてください"),
        ("คืนเงิน", "ฉันต้องการคืนเงินค่ะ"),
        ("환불", "환불을 원합니다"),
        ("abc123", "ＡＢＣ１２３"),
        ("refund", "re\u00adfund\u200bnow"),
        ("👍", "great👍🏽"),
        ("f" * 200, "f" * 200),
        ("é" + "ж" * 200, "e" + "Ж" * 200),
    ],
)
def test_query_matches(query, text):
    assert matches(query, text)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("fund", "refund"),
        ("退款", "退货和付款"),
        ("バス", "パス"),
        ("कताब", "किताब"),
        ("ข้าว", "ข่าว"),
        ("환불", "불환"),
        ("*", "anything *"),
    ],
)
def test_query_does_not_match(query, text):
    assert not matches(query, text)


def test_random_text_matches_itself_in_bounded_words_without_query_syntax():
    generator = random.Random(0)
    ranges = [(0, 128), (0, 128), (128, 0x3400), (0x4E00, 0xD7FF), (0xF900, 0x21000)]
    for _ in range(1000):
        text = "".join(chr(generator.randrange(*generator.choice(ranges))) for _ in range(generator.randrange(40)))
        assert matches(text, f"before {text} after") or not split_query(text), text
        for word in split_document(text.encode()):
            assert 0 < len(word) <= MAX_WORD_BYTES
            assert all(code > 127 or chr(code) in "0123456789abcdefghijklmnopqrstuvwxyz" for code in word), text
