FROM python:3.11-slim-bookworm AS build
# The align extra needs a compiler; "align,folding,gpu" adds CUDA.
ARG EXTRAS=align,folding
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev zlib1g-dev
COPY . /source
RUN python -m venv /opt/epipore \
    && /opt/epipore/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home epipore \
    && install --directory --owner epipore --group epipore --mode 0700 /data
COPY --from=build /opt/epipore /opt/epipore
ENV PATH=/opt/epipore/bin:$PATH EPIPORE_DATA_DIR=/data XDG_CACHE_HOME=/data/cache
USER 10001
WORKDIR /home/epipore
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["epipore"]
CMD ["serve", "--host", "0.0.0.0"]
