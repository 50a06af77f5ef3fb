import shutil
from importlib.resources import files

from vllm.tokenizers import get_tokenizer

from serving_hooks.vocabulary import Vocabulary


def test_mistrals_tokenizer_is_read_to_the_byte(tmp_path):
    shutil.copy(files("mistral_common") / "data/tekken_240911.json", tmp_path / "tekken.json")
    tokenizer = get_tokenizer(tmp_path, tokenizer_mode="mistral")
    text = "Card 4111, naïve 漢字 🦩 and ꙮ"
    decoded = Vocabulary.from_tokenizer(tokenizer).decode(tokenizer.encode(text), block_size=1)
    assert (decoded.text, decoded.is_whole) == (f"<s>{text}", True)
