# From the top of the source: docker build -f tuning/docker/Dockerfile -t corelog .
# docs/deploying.md says how to run it.

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed && strip /installed/bin/*

FROM debian:bookworm-slim
# The authorities are for the keys of an OAUTHBEARER provider.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 corelog \
    && useradd --uid 10001 --gid corelog --home-dir /var/lib/corelog --shell /usr/sbin/nologin corelog \
    && install -d -m 750 -o corelog -g corelog /var/lib/corelog
COPY --from=build /installed/bin/ /usr/local/bin/
COPY tuning/docker/server.properties /etc/corelog/server.properties

USER 10001:10001
VOLUME /var/lib/corelog
EXPOSE 9092 8080
ENTRYPOINT ["corelog"]
CMD ["serve", "/etc/corelog/server.properties"]
