# From the top of the checkout: docker build --platform linux/amd64 --file deploy/Dockerfile --tag mainsight .
# For x86-64 only, because EPANET and Faust have no builds for Linux on Arm.
FROM python:3.11-slim-bookworm AS base


FROM base AS build
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/mainsight
ENV VIRTUAL_ENV=/opt/mainsight UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source

# For an object store, name its fsspec package here: s3fs, gcsfs or adlfs. To fit learned models, name torch.
ARG EXTRA_PACKAGES=""
COPY pyproject.toml constraints.txt ./
RUN uv pip install --torch-backend cpu --constraints constraints.txt --requirements pyproject.toml ${EXTRA_PACKAGES}

COPY LICENSE README.md ./
COPY monitor monitor
COPY simulators simulators
RUN uv pip install --no-deps .


FROM base
# A new Docker volume takes the owner of the folder that it is mounted on.
RUN groupadd --gid 10001 mainsight \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home --shell /usr/sbin/nologin mainsight \
    && install --directory --owner 10001 --group 10001 /models /state
COPY --from=build /opt/mainsight /opt/mainsight
# Libraries put caches and scratch files in the home and working folders. All else can then be read-only.
ENV PATH=/opt/mainsight/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 MAINSIGHT_STATE=/state
WORKDIR /tmp
USER 10001:10001
ENTRYPOINT ["mainsight"]
CMD ["--help"]
