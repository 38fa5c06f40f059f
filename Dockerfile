FROM python:3.13.7-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/rackpulse \
    && /opt/rackpulse/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13.7-slim-bookworm
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home rackpulse \
    && install --directory --owner rackpulse --group rackpulse --mode 750 /data /spool
COPY --from=build /opt/rackpulse /opt/rackpulse
ENV PATH=/opt/rackpulse/bin:$PATH
USER 10001
ENTRYPOINT ["rackpulse"]
