import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.evaluation.rig import tokenizer
from serving_hooks.vocabulary import UnknownTokenizerError, Vocabulary

texts = st.text(st.sampled_from("ab 1\né€漢字🙂👩‍👧"), max_size=40)


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.from_tokenizer(tokenizer())


@given(text=texts, block_size=st.integers(1, 5))
def test_a_block_touches_exactly_the_characters_that_the_tokenizer_says(
    vocabulary, text, block_size
):
    encoded = tokenizer()(f"<|im_start|>{text}", return_offsets_mapping=True)
    decoded = vocabulary.decode(encoded["input_ids"], block_size)
    assert (decoded.text, decoded.is_whole) == (f"<|im_start|>{text}", True)
    ends = [end for _, end in encoded["offset_mapping"]]
    assert decoded.block_ends == ends[block_size - 1 :: block_size]


def test_text_ends_where_the_tokens_stop_being_text(vocabulary):
    words, emoji = tokenizer().encode("two words"), tokenizer().encode("🦩")
    for rest in (emoji[:1] + words, [10**6, *words]):
        decoded = vocabulary.decode(words + rest, block_size=1)
        assert (decoded.text, decoded.block_ends, decoded.is_whole) == ("two words", [3, 9], False)


class Pieces:
    """Spells as SentencePiece does."""

    def __init__(self, has_bytes):
        self.names = ["▁", *(f"<0x{byte:02X}>" if has_bytes else "<unk>" for byte in range(256))]

    def get_vocab(self):
        return {name: number for number, name in enumerate(self.names)}

    def get_added_vocab(self):
        return {}

    def encode(self, text, add_special_tokens):
        return [0 if byte == 32 else byte + 1 for byte in f" {text}".encode()]


def test_sentencepiece_is_read_only_with_byte_fallback():
    pieces = Pieces(has_bytes=True)
    assert Vocabulary.from_tokenizer(pieces).decode(pieces.encode("é x", False), 1).text == " é x"
    with pytest.raises(UnknownTokenizerError):
        Vocabulary.from_tokenizer(Pieces(has_bytes=False))
