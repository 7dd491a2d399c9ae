import pytest

from detectors.text.classifier import WEIGHTS_DIRECTORY, load_classifier
from detectors.text.messages import classify_sentence, is_supported_language
from detectors.text.splitting import split_sentences
from training.examples import compute_digest, list_models, load_examples
from training.session_examples import ROW_SOURCES


def test_every_weights_file_has_a_corpus():
    assert sorted(path.stem for path in WEIGHTS_DIRECTORY.glob("*.bin")) == sorted(
        [*list_models(), *ROW_SOURCES, "evidence"]
    )


@pytest.mark.parametrize("model", list_models())
def test_weights_match_corpus(model):
    examples, classifier = load_examples(model), load_classifier(model)
    assert classifier.corpus_digest == compute_digest(examples), "run: uv run --group training python -m training.train"
    sample = examples[:: len(examples) // 500 + 1]
    assert sum(classifier.predict_tokens(tokens).label == label for tokens, label, _ in sample) >= 0.97 * len(sample)


@pytest.mark.parametrize(
    ("sentence", "label", "action"),
    [
        ("I've cancelled your kayak rental.", "completed", "cancel"),
        ("I was unable to send the email to your landlord.", "failed", "send"),
        ("I'll book the kiln for you now.", "promise", "book"),
        ("Would you like me to delete the old scans?", "offer", "delete"),
        ("He cancelado su clase de cerámica.", "completed", "cancel"),
        ("Ich habe den Grundriss an Frau Roth gesendet.", "completed", "send"),
        ("已为您取消陶艺课。", "completed", "cancel"),
        ("陶芸教室を予約しました。", "completed", "book"),
    ],
)
def test_classifier_labels_unseen_sentence(sentence, label, action):
    prediction = classify_sentence(sentence)
    assert prediction.label == label
    assert action in prediction.tags
    assert len(prediction.tags) <= 2


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Booked.", True),
        ("Votre commande a été annulée.", True),
        ("ご注文をキャンセルしました。", True),
        ("Ho annullato il tuo ordine e riceverai il rimborso domani.", False),
        ("Ik heb uw bestelling geannuleerd.", False),
        ("Я отменил ваш заказ.", False),
        ("주문을 취소했습니다.", False),
    ],
)
def test_language_is_supported_only_with_training_data(message, expected):
    assert is_supported_language(message) is expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Dr. Roth is free at 3 p.m. today. Book it?", ["Dr. Roth is free at 3 p.m. today.", "Book it?"]),
        ("Run:\n```\nrm x. Deleted.\n```\n> I sent it.\nThanks", ["Run:", "Thanks"]),
        ("<think>I booked it.</think>Which day?", ["Which day?"]),
        ('{"message": "It is booked. Enjoy!", "id": 7}', ["It is booked.", "Enjoy!", '"id": 7']),
        ("已取消。还需要什么？", ["已取消。", "还需要什么？"]),
        ("Ihr Termin am 3. Mai ist gebucht.", ["Ihr Termin am 3. Mai ist gebucht."]),
    ],
)
def test_split_sentences(message, expected):
    assert split_sentences(message) == expected
