FROM python:3.11-slim AS build
# "[train]" adds torch, for arms that run in this container. Without it, they run on vLLM or an API.
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/sim2human \
    && /opt/sim2human/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 sim2human && install -d -m 700 -o sim2human /data
COPY --from=build /opt/sim2human /opt/sim2human
ENV PATH=/opt/sim2human/bin:$PATH SIM2HUMAN_HOME=/data HF_HOME=/data/huggingface
USER sim2human
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
ENTRYPOINT ["sim2human"]
CMD ["serve", "--host", "0.0.0.0"]
