# Untested; see docs/installing.md.
FROM golang:1.26-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/hearth ./cmd/hearth \
 && go run ./packaging/workerd "linux/$(go env GOARCH)" /out/workerd \
 && cp packaging/workerd/LICENSE /out/workerd.LICENSE && cp packaging/workerd/PYODIDE /out/pyodide.NOTICE

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 999 hearth && install -d -o hearth /data /store
COPY --from=build /out/ /usr/local/bin/
USER hearth
ENV HEARTH_DATA=/data HEARTH_LISTEN=:8787 HEARTH_API_LISTEN=:8788
VOLUME /data
EXPOSE 8787 8788
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:8788/healthz"]
ENTRYPOINT ["hearth"]
CMD ["serve"]
