FROM python:3.14-slim AS build
# The CPU build of torch. For a GPU, name the index of a CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1
COPY . /source
RUN python -m venv /opt/cavum \
    && /opt/cavum/bin/python /source/scripts/install.py --torch-index "$TORCH_INDEX" postgres

FROM python:3.14-slim
COPY --from=build /opt/cavum /opt/cavum
RUN useradd --system --uid 10001 --user-group --home-dir /var/lib/cavum cavum \
    && install -d -o cavum -g cavum -m 700 /var/lib/cavum
ENV PATH=/opt/cavum/bin:$PATH CAVUM_DATA_DIR=/var/lib/cavum
USER cavum
WORKDIR /var/lib/cavum
VOLUME /var/lib/cavum
EXPOSE 11112 8000
HEALTHCHECK --start-period=60s --timeout=20s CMD ["cavum", "health"]
CMD ["cavum", "serve"]
