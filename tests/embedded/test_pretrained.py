from functools import partial

import pytest
from transformers import AutoTokenizer

from safekv.pretrained import load_pretrained
from tiers.classifier.hub_model import from_pretrained


@pytest.mark.parametrize("load", [load_pretrained, partial(from_pretrained, setting="model")])
def test_a_tokenizer_whose_files_are_missing_is_refused(load, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "distilbert"}')
    with pytest.raises(ValueError, match="no vocabulary"):
        load(AutoTokenizer, str(tmp_path))
