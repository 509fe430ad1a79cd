"""WKB encoding of traced polygons."""

import numpy as np
import pytest
import shapely
from geoarrow.types import type_pyarrow

import livingness
from livingness.export import wkb
from livingness.query.polygons import PolygonTracer
from tests.support.helpers import make_test_image


@pytest.fixture(params=[4, 8])
def tracer(request):
    image = make_test_image(5, (70, 80)) * np.random.default_rng(1).exponential(size=(70, 80))
    return PolygonTracer(livingness.score(image, detail=True, connectivity=request.param, figure="dark").store)


@pytest.mark.parametrize("point_batch_size", [1, 50, 1 << 18])
@pytest.mark.parametrize("polygon_count", [0, 1, 30])
def test_ragged_array_encoding_equals_shapely_wkb(tracer, polygon_count, point_batch_size, monkeypatch):
    monkeypatch.setattr(wkb, "POINT_BATCH_SIZE", point_batch_size)
    ids = np.arange(1, polygon_count + 1, dtype=np.uint32)
    column = wkb.encode_ragged_array(tracer.geometry_type, *tracer.trace_ragged_array(ids))
    assert column.to_pylist() == shapely.to_wkb(np.asarray(tracer.trace_polygons(ids))).tolist()
    assert len(column) == polygon_count


def test_encoding_is_independent_of_registered_geoarrow_types(tracer):
    ragged_array = tracer.trace_ragged_array(np.arange(1, 9, dtype=np.uint32))
    expected = wkb.encode_ragged_array(tracer.geometry_type, *ragged_array)
    with type_pyarrow.registered_extension_types():
        assert wkb.encode_ragged_array(tracer.geometry_type, *ragged_array).equals(expected)
