# Each target installs what it needs, or prints the line that does. See docs/development.md.

.PHONY: test chaos soak demo bench bench-schemas bench-quick lint check-deploy check-install build-tools

test: build-tools
	cargo test --locked $(ARGS)

# Takes SEED, EVENTS and FAULTS; for a long run add ARGS=--release.
chaos: build-tools
	cargo test --locked --test soak $(ARGS) -- chaos --nocapture

soak: build-tools
	cargo test --locked --release --test soak -- --skip chaos --nocapture --test-threads 1 $(ARGS)

demo: build-tools
	cargo build --locked --bin outboxd --example demo
	cargo run --locked --quiet --example demo

bench: bench-schemas
	cargo bench --locked --bench compare -- $(ARGS)

bench-schemas: build-tools
	cargo bench --locked --bench schema_check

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
