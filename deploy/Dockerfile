# From the root of the repository: docker build -f deploy/Dockerfile -t outboxd .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /out

# Not a scratch image: password_command and token_command need a shell.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 65532 --no-create-home outboxd
COPY --from=build /out/bin/outboxd /usr/local/bin/outboxd
USER 65532
WORKDIR /etc/outboxd
EXPOSE 9464
ENTRYPOINT ["outboxd"]
CMD ["run"]
