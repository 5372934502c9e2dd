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
} SqlDialect;

typedef struct ChangeView
{
	const SqlDialect *dialect;
	const char *log; /* qualified and quoted */
	const RowPlan *plan;
	bool marks_deletes;
	bool is_full; /* a "truncate" row completes the snapshot that has its __pos */
} ChangeView;

extern const SqlDialect sql_dialect_bigquery;

extern char *sql_quote_name(const SqlDialect *dialect, const char *name);

/* Reads the sink's "deletes". */
extern bool change_view_marks_deletes(Config *config);

extern char *change_view_sql(const ChangeView *view);

/* Whether change_view_sql() wrote the query, for whatever columns. */
extern bool change_view_is_ours(const char *sql);

#endif
