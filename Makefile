# Each target installs what it needs, or prints the line that does. See docs/development.md.

.PHONY: test demo bench bench-quick lint check-deploy check-install build-tools

test: build-tools
	cargo test --locked $(ARGS)

demo: build-tools
	cargo build --locked --bin outboxd --example demo
	cargo run --locked --quiet --example demo

bench: build-tools
	cargo bench --locked --bench compare -- $(ARGS)

bench-quick: build-tools
	cargo bench --locked --bench compare -- --quick $(ARGS)

lint: build-tools
	scripts/lint

check-deploy:
	scripts/check-deploy

check-install: build-tools
	scripts/check-install

build-tools:
	@scripts/provide build
