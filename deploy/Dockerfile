# From the repository's root: docker build -f deploy/Dockerfile -t sortucb .
FROM python:3.15-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/sortucb \
 && /opt/sortucb/bin/pip install --no-cache-dir -c requirements.lock .

FROM python:3.15-slim
RUN useradd --uid 10001 --no-create-home sortucb && install -d -o sortucb -m 700 /data
COPY --from=build /opt/sortucb /opt/sortucb
# On this address the service will not start without SORTUCB_API_KEY and SORTUCB_ADMIN_KEY.
ENV PATH=/opt/sortucb/bin:$PATH SORTUCB_HOST=0.0.0.0 SORTUCB_PORT=8000 SORTUCB_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD \
    ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SORTUCB_PORT'])); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["sortucb"]
CMD ["serve"]
