"""Times rivet beside PostgreSQL's own binary COPY. docs/performance.md gives the method."""
