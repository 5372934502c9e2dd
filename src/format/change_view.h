/*
 * change_view.h
 *		The query that shows the current state of a change log; see row/changes.h.
 *
 * All text here is UTF-8.
 */
#ifndef RIVET_CHANGE_VIEW_H
#define RIVET_CHANGE_VIEW_H

#include "base/config.h"
#include "row/plan.h"
#include "row/sink.h"

typedef struct SqlDialect
{
	/* What stands for each of these characters between the backticks of a name. */
	const char *escapes[128];

	/* For each kind that a window cannot partition by: a function of it that keeps values apart. */
	struct
	{
		const char *before;
		const char *after;
	} key_forms[LOGICAL_UNSUPPORTED + 1];

	/* A view's text is kept from its first word on, so a comment must follow that. */
	bool drops_leading_comment;
} SqlDialect;

typedef struct ChangeView
{
	const SqlDialect *dialect;
	const char *log; /* qualified and quoted */
	const RowPlan *plan;
	bool marks_deletes;
	bool is_full; /* a "truncate" row completes the snapshot that has its __pos */

	/* Optional: for each of the log's columns, the type that the view casts it to, or NULL. */
	const char *const *casts;

	/* For the comment, in a dialect that drops_leading_comment. */
	const char *version;
} ChangeView;

extern const SqlDialect sql_dialect_bigquery;
extern const SqlDialect sql_dialect_databricks;

extern char *sql_quote_name(const SqlDialect *dialect, const char *name);

/* "alias.`name`" */
extern char *sql_column(const SqlDialect *dialect, const char *alias, const LogicalType *field);

/* The field's `value` in its dialect's key_forms, if it has one there. */
extern char *sql_key_form(const SqlDialect *dialect, const LogicalType *field, const char *value);

/* A type as DDL writes it, with a struct's fields. */
extern const char *sql_type(const SqlDialect *dialect, const TypeSystem *system,
							const LogicalType *type);

/* Reads the sink's "deletes". */
extern bool change_view_marks_deletes(Config *config);

/* Refuses "deletes": "mark" in a mode that has no view. */
extern void change_view_check_deletes(bool marks_deletes, const Sink *sink);

extern char *change_view_sql(const ChangeView *view);

/* Its inner query: each key's latest row, with __op, among those of "__log" that `where` keeps. */
extern char *change_view_latest_sql(const ChangeView *view, const char *where);

/*
 * For something that has the view's name, with the query `found_sql` or with none: refuses it
 * unless change_view_sql() wrote that query, for whatever columns.  `key` is the sink's for the
 * name.
 */
extern void change_view_check_ours(const char *found_sql, const char *name, const char *log,
								   const char *key);

/* What a query reads for the rows of a table or view that are not deleted. */
extern const char *change_view_live_rows(const char *name, bool marks_deletes);

#endif
