"""The keyword parameters of `livingness.score`."""

import inspect
from typing import get_overloads

import numpy as np
import pytest

import livingness
from livingness import InputError
from livingness.job.model import InputOptions, Method


def get_defaults(function):
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def test_score_has_every_method_and_input_key_with_its_default():
    model_fields = Method.model_fields | InputOptions.model_fields
    assert (
        get_defaults(livingness.score).items() >= {name: field.default for name, field in model_fields.items()}.items()
    )


def test_score_overloads_have_the_parameters_of_the_implementation():
    expected = get_defaults(livingness.score) | {"detail": None}
    assert [get_defaults(overload) | {"detail": None} for overload in get_overloads(livingness.score)] == [expected] * 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"flor": 1}, r"unknown key flor\. Did you mean floor\?"),
        ({"quiet": True}, "unknown key quiet.*figure.*tile_size"),
        ({"figure": "grey"}, "figure: .*'light' or 'dark'"),
        ({"zones": {"cell": 4}}, "detail=True"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_invalid_score_keyword_raises_input_error(keywords, message):
    with pytest.raises(InputError, match=message):
        livingness.score(np.eye(9), **keywords)
