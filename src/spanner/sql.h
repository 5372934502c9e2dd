/*
 * sql.h
 *		The little that rivet must know about the text of Spanner's two dialects.
 */
#ifndef RIVET_SPANNER_SQL_H
#define RIVET_SPANNER_SQL_H

typedef enum SpannerDialect
{
	DIALECT_GOOGLESQL,
	DIALECT_POSTGRESQL,
} SpannerDialect;

static inline const char *
spanner_default_schema(SpannerDialect dialect)
{
	return dialect == DIALECT_GOOGLESQL ? "" : "public";
}

extern char *spanner_quote_name(SpannerDialect dialect, const char *name);

/* How SQL refers to the parameter "pN". */
extern char *spanner_placeholder(SpannerDialect dialect, int number);

/*
 * The text with `placeholder` for each @bookmark outside literals and comments; NULL if there is
 * none.
 */
extern char *spanner_replace_bookmark(SpannerDialect dialect, const char *sql,
									  const char *placeholder);

/* Whether the query as a whole, and not only a subquery, has LIMIT or FETCH. */
extern bool spanner_has_limit(SpannerDialect dialect, const char *sql);

/* Whether it has ORDER BY, in the same sense. */
extern bool spanner_has_order(SpannerDialect dialect, const char *sql);

/* For a query that only picks columns and rows of one table, the name after FROM; else NULL. */
extern char *spanner_sole_table(SpannerDialect dialect, const char *sql);

/* Whether a condition has a subquery or asks for the time, and so depends on more than the row. */
extern bool spanner_looks_beyond_row(SpannerDialect dialect, const char *sql);

/* Where the query goes on after its statement hints and its WITH clause. */
extern const char *spanner_skip_head(SpannerDialect dialect, const char *sql);

#endif
