import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers
from transformers import PreTrainedTokenizerFast

from safekv.bench.harness.detector import tokenizer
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


def test_added_runs_of_the_space_mark_are_spaces_as_in_gemma():
    names = ["▁", "▁▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    ids = {name: number for number, name in enumerate(names)}
    backend = Tokenizer(models.BPE(ids, [("▁", "▁")], byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.add_special_tokens(["▁▁", "<end▁of▁turn>"])
    gemma, text = PreTrainedTokenizerFast(tokenizer_object=backend), "if é:\n    x<end▁of▁turn>"
    assert ids["▁▁"] in gemma.encode(text)
    assert Vocabulary.from_tokenizer(gemma).decode(gemma.encode(text), 1).text == text


class Hunyuan(Pieces):
    """Names its tokens by their bytes, and has its special ones in neither vocabulary."""

    def __init__(self):
        self.names = [bytes([byte]) for byte in range(256)]
        self.special_tokens = {"<|startoftext|>": 256}

    def encode(self, text, add_special_tokens):
        return [256] * add_special_tokens + list(text.encode())


def test_tokens_that_are_named_by_their_bytes_are_read_with_the_special_ones():
    decoded = Vocabulary.from_tokenizer(Hunyuan()).decode(Hunyuan().encode("é 漢", True), 1)
    assert (decoded.text, decoded.is_whole) == ("<|startoftext|>é 漢", True)
