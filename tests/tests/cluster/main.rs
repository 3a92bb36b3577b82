//! Tests on the dev cluster. `make test` runs them; docs/development.md shows how to run one.

mod demo;
