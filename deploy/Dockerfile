# From the repository's root: docker build -f deploy/Dockerfile -t livingness .
FROM python:3.14-slim-bookworm

# rasterio's wheel bundles GDAL but not Expat.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 livingness

COPY deploy/requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps -r /tmp/requirements.txt

WORKDIR /opt/livingness
COPY pyproject.toml README.md LICENSE ./
COPY pipeline pipeline
RUN pip install --no-cache-dir --no-deps --no-build-isolation . && pip check
COPY configs configs
COPY data/sample data/sample

# /tmp is writable under any user id, and where the root file system is read-only.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib OPENBLAS_NUM_THREADS=1
USER 1000
CMD ["livingness", "--help"]
